#pragma once

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/data/dataset.h"
#include "cairn/formats/tensor_file.h"

namespace cairn {

/// A model's settings and weights, without the run that made it.
struct TrainedModel {
  /// Returns words such as "the EMA weights of resnet18 at step 500".
  std::string describe() const;

  Config config;
  ClassList classes;
  std::unique_ptr<TensorFile> weights;
  std::optional<Checkpoint> checkpoint;  ///< Nothing for a published model.
  bool is_ema = false;
};

/// `source` is a run folder, a checkpoint, an exported folder or a hub name. Unless `ema` says,
/// the weights are the live ones, but for a run's `best` those that earned that place.
TrainedModel open_trained_model(FileSystem& files, const std::string& source,
                                std::optional<bool> ema,
                                const std::vector<std::string>& overrides = {});

}  // namespace cairn
