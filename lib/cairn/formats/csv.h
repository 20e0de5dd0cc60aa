#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

using CsvRow = std::vector<std::string>;

/// Calls `use` with each row that is not blank, and the line on which it starts. It takes what
/// spreadsheets save, up to 1 GiB: text as `decode_text` takes it, any line ends, and commas,
/// semicolons, tabs or bars. Fields come as UTF-8, without the spaces around them.
void read_csv(FileSystem& files, const Path& path, const std::optional<std::string>& encoding,
              const std::function<void(const CsvRow& row, int64_t line)>& use);

}  // namespace cairn
