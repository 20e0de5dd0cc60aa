#pragma once

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/data/dataset.h"
#include "cairn/formats/tensor_file.h"

namespace cairn {

/// A model's settings and weights, without the run that made it.
struct TrainedModel {
  Config config;
  ClassList classes;
  std::unique_ptr<TensorFile> weights;
  std::optional<Checkpoint> checkpoint;  ///< Nothing for a published model.
};

/// `source` is a run folder, a checkpoint, an exported folder or a hub name.
TrainedModel open_trained_model(FileSystem& files, const std::string& source, bool ema,
                                const std::vector<std::string>& overrides = {});

}  // namespace cairn
