#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "cairn/core/text_file.h"

namespace cairn {

using CsvRow = std::vector<std::string>;

struct CsvDialect {
  Encoding encoding = kUtf8;
  /// Without one, it is the tab, semicolon, comma or bar that most lines have.
  std::optional<char> delimiter;
};

/// The delimiter by which a file was read, and another that as many of its lines have.
struct FoundDelimiter {
  char chosen = ',';
  std::optional<char> rival;
};

/// Calls `use` with each row that is not blank, and the line on which it starts. It takes what
/// spreadsheets save, up to 1 GiB. Fields come as UTF-8, without the spaces around them. `begin` is
/// called first.
void read_csv(FileSystem& files, const Path& path, const CsvDialect& dialect,
              const std::function<void(FoundDelimiter)>& begin,
              const std::function<void(const CsvRow& row, int64_t line)>& use);

}  // namespace cairn
