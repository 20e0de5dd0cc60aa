#pragma once

#include "cairn/data/dataset.h"

// The numbers that a regression learns.
namespace cairn {

/// Returns NaN for a text that stands for a missing value, and nothing for one that is no number.
std::optional<float> parse_target(std::string_view text);

/// Returns the numbers in a list, or in a text that has spaces between them. It refuses any other
/// text, and names `place`.
std::vector<float> parse_targets(const std::string& text, const std::string& place);

/// Returns the names of that many targets: the run's, or else the data's `own`, or else numbered
/// ones.
ClassList name_targets(const DatasetSource& source, size_t count, ClassList own);

/// Returns the images with those targets, sample after sample, in place of their labels.
std::unique_ptr<Dataset> with_targets(std::unique_ptr<Dataset> images, ClassList names,
                                      std::vector<float> values);

[[noreturn]] void refuse_without_targets(const DatasetSource& source);

}  // namespace cairn
