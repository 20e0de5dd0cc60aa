#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

struct Holdout {
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> val;
};

/// Sets `data.val_split` of each class aside. Every class keeps an image for training.
Holdout hold_out(const std::shared_ptr<const Dataset>& whole, const Config& config);

}  // namespace cairn
