#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

struct Holdout {
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> val;
};

/// Divides the samples as `data.val_split`, `data.split_by` and `data.split_seed` say. Neither side
/// is empty. `labels` is what the task learns from.
Holdout hold_out(const std::shared_ptr<const Dataset>& whole, const Config& config, Labels labels);

}  // namespace cairn
