#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

/// A source for `Labels::kClasses` gives each combination of classes one name, in which this stands
/// after each class. It lists the single classes first, in their order.
inline constexpr char kLabelEnd = '\x1f';

/// Returns a dataset whose classes are the parts of those names. Its `targets` have a 1 for each of
/// the image's classes, and a 0 for each other. If `classes` is not empty, they follow that list.
std::unique_ptr<Dataset> split_label_lists(std::unique_ptr<Dataset> combined,
                                           const ClassList& classes, const Path& source);

}  // namespace cairn
