#pragma once

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/dist/process_group.h"
#include "cairn/formats/tensor_file.h"

// One rank reads a chunk at a time and broadcasts it into tensors that already exist. So restoring
// allocates nothing on the device, and only rank 0 needs to see the files. A rank passes over a
// tensor that it has only on the meta device. All ranks call these.
namespace cairn {

/// Gives all ranks rank 0's values, with the memory that restoring them would take.
void broadcast_tensors(ProcessGroup& group, const NamedTensors& tensors);

/// For rank 0 alone. Refuses a file that lacks one of `needed`, or has it in another shape, and
/// warns of its tensors that are not `known`.
void require_fit(const TensorFile& file, const NamedTensors& needed, const NamedTensors& known);

/// Reads only the tensors of `into`. Only rank 0 needs a `file`.
void read_and_broadcast(ProcessGroup& group, const TensorFile* file, const NamedTensors& into);

/// Each of the checkpoint's `sharers` reads the share that it has verified. Returns false, and
/// leaves the part alone, if the checkpoint has nothing for it.
bool restore_part(FileSystem& files, ProcessGroup& group, const Checkpoint& checkpoint,
                  const StatePart& part);

}  // namespace cairn
