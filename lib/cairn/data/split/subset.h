#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

/// Returns those samples of `whole`, whose indices must rise. `whole_fingerprint` is its own.
std::unique_ptr<Dataset> make_subset(std::shared_ptr<const Dataset> whole,
                                     std::string whole_fingerprint, std::vector<int64_t> members);

}  // namespace cairn
