#pragma once

#include <string>
#include <string_view>

namespace cairn {

// A table's own division into splits.

/// Whether a column of that name can only be such a one, as "split" and "is_valid" are.
bool is_split_column(const std::string& name);

/// Returns "train", "val" or "test" for a value in the column of that name, or "" if it is none of
/// them.
std::string_view split_in_cell(const std::string& column, const std::string& value);

}  // namespace cairn
