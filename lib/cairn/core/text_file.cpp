#include "cairn/core/text_file.h"

#include <iconv.h>

#include <algorithm>

namespace cairn {
namespace {

std::string encoding_by_mark(std::string_view bytes, std::string_view otherwise) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "UTF-16";
  return std::string(bytes.starts_with("\xef\xbb\xbf") ? "UTF-8" : otherwise);
}

std::string to_utf8(std::string bytes, const Path& path, Encoding encoding) {
  const std::string name = encoding_by_mark(bytes, encoding.name);
  iconv_t converter = iconv_open("UTF-8", name.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    refuse(path, ": the encoding ", in_quotes(name), " is not among those that `iconv -l` lists; ",
           encoding.remedy);
  }
  std::string text(bytes.size() * (name == kUtf8.name ? 1 : 3), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  if (in_left > 0 || text.find('\0') != std::string::npos || !is_utf8(text)) {
    const std::string_view read = std::string_view(text).substr(0, text.find('\0'));
    refuse(path, ":", 1 + std::ranges::count(read, '\n'), ": this is not text in ", name, "; ",
           encoding.remedy);
  }
  return text;
}

}  // namespace

Encoding data_encoding(const std::optional<std::string>& name) {
  return {
      .name = name ? *name : kUtf8.name,
      .remedy =
          "save it as UTF-8, or set data.encoding to its encoding, such as Windows-1252 or GBK"};
}

std::string read_text_file(FileSystem& files, const Path& path, uint64_t limit, Encoding encoding) {
  if (files.info(path).bytes > limit) refuse(path, " is over the limit of ", format_bytes(limit));
  return decode_text(read_file(files, path, limit), path, encoding);
}

std::string decode_text(std::string bytes, const Path& path, Encoding encoding) {
  std::string text = to_utf8(std::move(bytes), path, encoding);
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
