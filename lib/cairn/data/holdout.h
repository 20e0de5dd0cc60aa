#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

struct Holdout {
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> val;
};

/// Each class gives `data.val_split` of its images to validation, rounded, but keeps at least one
/// for training. Which images follows from `data.split_seed`.
Holdout hold_out(const std::shared_ptr<const Dataset>& whole, const Config& config);

}  // namespace cairn
