#pragma once

#include <memory>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/config/config.h"
#include "cairn/dist/process_group.h"
#include "cairn/formats/torch_file.h"
#include "cairn/models/model.h"

// Weights from elsewhere, to start a run with.
namespace cairn {

/// `source` is a safetensors or PyTorch file, a published model, a checkpoint or a run folder. With
/// `ema`, it opens the moving average, and refuses a source that has none. `key` may name the entry
/// of a PyTorch file that has the weights.
std::unique_ptr<TensorFile> open_weights(FileSystem& files, const std::string& source, bool ema,
                                         const std::optional<std::string>& key = {});

/// Without what DistributedDataParallel and torch.compile put into a tensor's name.
std::string without_wrappers(const std::string& name);

/// The classes that a file's head is for, and those of the new run. Only rank 0 needs them.
struct HeadClasses {
  std::vector<std::string> theirs;
  std::vector<std::string> ours;
  /// The start of the names of the head's tensors that depend on the classes, if not all do.
  std::string prefix;

  bool differ() const { return !theirs.empty() && !ours.empty() && theirs != ours; }
};

/// Reads the tensors of `network` from `model.weights` on rank 0, for all ranks. Those whose names
/// begin with `head` keep rank 0's values if the source has none, or has them for another number of
/// classes. If both lists of classes are known and differ, only the rows of shared classes are
/// taken.
void load_weights(FileSystem& files, ProcessGroup& group, const Config& config,
                  const Model& network, const std::string& head, const HeadClasses& classes = {});

/// Opens the weights of a run folder or a checkpoint. Only their own file is verified.
std::pair<Checkpoint, std::unique_ptr<TensorFile>> open_saved_weights(FileSystem& files,
                                                                      const Path& path, bool ema);

}  // namespace cairn
