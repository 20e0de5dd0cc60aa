#pragma once

#include <cstdint>
#include <string>

#include "cairn/tasks/task.h"
#include "cairn/train/layout.h"

namespace cairn {

/// Scores models on a dataset, counting each sample once.
///
/// The samples are cut into batches before they are dealt to the ranks, and the batches' sums are
/// added in their own order. So for one batch size, the scores do not depend on the number of
/// ranks.
class Validator {
 public:
  /// Allocates the loader's buffers. The arguments must outlive it.
  Validator(const Config& config, Group& group, Device& device, const Task& task,
            const Dataset& data, int64_t batch_size);

  /// The `eval` event. The EMA's metrics have the prefix `ema_`, and are null without one.
  Json run(int64_t step, Model& live, Model* ema);

 private:
  /// This rank's rows of a table of batches x models x metrics. The others' rows are zero.
  at::Tensor measure_share(const std::vector<Model*>& models);

  const Config& config_;
  Group& group_;
  Device& device_;
  const Task& task_;
  int64_t samples_;
  Loader loader_;
};

}  // namespace cairn
