#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

/// Decides how the training table and the validation table are read, as `DatasetFormat::decide`
/// does. A table with rows for validation becomes `data.val` too, unless the config has other
/// validation data.
Json decide_table_layout(const DatasetSource& source);

}  // namespace cairn
