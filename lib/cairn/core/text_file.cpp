#include "cairn/core/text_file.h"

#include <iconv.h>

#include <algorithm>

namespace cairn {
namespace {

std::string to_utf8(std::string bytes, const char* encoding, const Path& path) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) refuse(path, ": save it as UTF-8");
  std::string text(bytes.size() * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) refuse(path, " is not text in a known encoding; save it as UTF-8");
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

std::string read_text_file(FileSystem& files, const Path& path, uint64_t limit) {
  if (files.info(path).bytes > limit) refuse(path, " is over the limit of ", format_bytes(limit));
  std::string text = read_file(files, path, limit);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    text = to_utf8(std::move(text), "UTF-16", path);
  } else if (!is_utf8(text)) {
    text = to_utf8(std::move(text), "WINDOWS-1252", path);
  }
  if (text.find('\0') != std::string::npos) refuse(path, " is not text; save it as UTF-8");
  size_t kept = 0;
  for (size_t at = text.starts_with("\xef\xbb\xbf") ? 3 : 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

std::string_view trimmed(std::string_view text) {
  for (size_t before = text.size() + 1; text.size() < before;) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\n", "\r", "\xc2\xa0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

void for_each_line(std::string_view text,
                   const std::function<void(std::string_view, int64_t)>& use) {
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!trimmed(line).empty()) use(trimmed(line), number);
  }
}

int64_t LineCounter::line_at(size_t offset) {
  offset = std::min(offset, text_.size());
  const auto [low, high] = std::minmax(offset, offset_);
  line_ += std::ranges::count(text_.substr(low, high - low), '\n') * (offset < offset_ ? -1 : 1);
  offset_ = offset;
  return line_;
}

}  // namespace cairn
