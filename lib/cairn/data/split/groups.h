#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

/// A key for each sample, which is the same for those that must be on one side of a split.
using Groups = std::vector<uint32_t>;

/// Returns the groups that `data.split_by` asks for, which must be resolved. `first_copies` has for
/// each sample the first one with the same image.
Groups find_groups(const Dataset& data, const Config& config,
                   const std::vector<int64_t>& first_copies);

/// Returns what `data.split_by: auto` stands for. It looks at a few pairs of neighbouring files,
/// and refuses the frames of too few videos to hold out any.
std::string choose_grouping(const Dataset& data, const Config& config);

}  // namespace cairn
