#pragma once

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/dist/group.h"

// Rank 0 reads a chunk at a time and broadcasts it into tensors that already exist. So restoring
// allocates nothing on the device, and only rank 0 needs to see the files. All ranks call these.
namespace cairn {

/// Gives all ranks rank 0's values, with the memory that restoring them would take.
void share_tensors(Group& group, const NamedTensors& tensors);

/// Reads only the tensors of `into`. Refuses a file that lacks one, or has it in another shape.
void restore_tensors(FileSystem& files, Group& group, const Path& file, const NamedTensors& into);

/// Returns false, and leaves the part alone, if the checkpoint has nothing for it.
bool restore_part(FileSystem& files, Group& group, const Checkpoint& checkpoint,
                  const StatePart& part);

}  // namespace cairn
