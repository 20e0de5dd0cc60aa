#pragma once

#include "cairn/data/split/groups.h"

namespace cairn {

/// Returns whether `data.val_split` holds out each sample. Those of one group are on one side.
std::vector<bool> hold_out(const Dataset& whole, const Groups& groups, const Config& config,
                           Labels labels);

}  // namespace cairn
