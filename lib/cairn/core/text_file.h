#pragma once

#include "cairn/core/file_system.h"

namespace cairn {

/// Returns a file's text as UTF-8 with "\n" for each line's end. It may be UTF-16 with a byte order
/// mark. What is not valid UTF-8 is taken to be in `encoding`, or else in Windows-1252. Statistical
/// detectors, such as ICU's, take a short UTF-8 list of class names for Latin-1, which would change
/// the names without a word.
std::string decode_text(std::string bytes, const Path& path,
                        const std::optional<std::string>& encoding);

/// Reads a file, which it refuses past the limit, and decodes it in that way.
std::string read_text_file(FileSystem& files, const Path& path, uint64_t limit,
                           const std::optional<std::string>& encoding);

/// Without spaces, tabs, line ends and no-break spaces at either end.
std::string_view trimmed(std::string_view text);

/// Calls `use` with each line that is not blank, trimmed, and with its number from 1.
void for_each_line(std::string_view text,
                   const std::function<void(std::string_view, int64_t)>& use);

/// Finds the lines of places in a text, quickly if each is near the one before.
class LineCounter {
 public:
  /// The text must outlive it.
  explicit LineCounter(std::string_view text) : text_(text) {}
  int64_t line_at(size_t offset);

 private:
  std::string_view text_;
  size_t offset_ = 0;
  int64_t line_ = 1;
};

}  // namespace cairn
