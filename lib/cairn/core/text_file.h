#pragma once

#include "cairn/core/file_system.h"

namespace cairn {

/// A text file as UTF-8 with "\n" for each line's end. It may be UTF-16 with a byte order mark;
/// what is not valid UTF-8 is taken for Windows-1252.
std::string read_text_file(FileSystem& files, const Path& path, uint64_t limit);

/// Without spaces, tabs, line ends and no-break spaces at either end.
std::string_view trimmed(std::string_view text);

}  // namespace cairn
