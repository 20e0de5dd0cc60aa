#pragma once

#include "cairn/core/file_system.h"

namespace cairn {

/// The encoding of a file, as iconv names it, and what to tell a user whose file is not in it.
struct Encoding {
  std::string_view name;
  std::string_view remedy;
};

inline constexpr Encoding kUtf8{.name = "UTF-8", .remedy = "save it as UTF-8"};

/// Returns the encoding for a value of `data.encoding`, which must outlive it.
Encoding data_encoding(const std::optional<std::string>& name);

/// Returns a file's text as UTF-8, with "\n" for each line's end. A byte-order mark takes the place
/// of `encoding`. It refuses bytes that are not text in that encoding.
std::string decode_text(std::string bytes, const Path& path, Encoding encoding);

/// Reads a file, which it refuses past the limit, and decodes it in that way.
std::string read_text_file(FileSystem& files, const Path& path, uint64_t limit, Encoding encoding);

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
