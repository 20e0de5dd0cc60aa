#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

/// One side of `data.val_split`. Each class gives that share to validation, rounded, but keeps at
/// least one image for training. Which images follows from `data.split_seed`.
std::unique_ptr<Dataset> hold_out(std::shared_ptr<const Dataset> whole, const Config& config,
                                  Split side);

}  // namespace cairn
