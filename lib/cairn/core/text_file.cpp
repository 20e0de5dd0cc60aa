#include "cairn/core/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <atomic>

#include "cairn/core/log.h"

namespace cairn {
namespace {

std::string to_utf8(std::string bytes, const char* encoding, const Path& path) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    refuse(path, ": the encoding ", in_quotes(encoding), " is not known; `iconv -l` lists them");
  }
  std::string text(bytes.size() * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) {
    refuse(path, " is not text in ", encoding, "; save it as UTF-8, or set data.encoding");
  }
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

std::string read_text_file(FileSystem& files, const Path& path, uint64_t limit,
                           const std::optional<std::string>& encoding) {
  if (files.info(path).bytes > limit) refuse(path, " is over the limit of ", format_bytes(limit));
  return decode_text(read_file(files, path, limit), path, encoding);
}

std::string decode_text(std::string bytes, const Path& path,
                        const std::optional<std::string>& encoding) {
  std::string text = std::move(bytes);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    text = to_utf8(std::move(text), "UTF-16", path);
  } else if (!is_utf8(text)) {
    text = to_utf8(std::move(text), encoding.value_or("WINDOWS-1252").c_str(), path);
    static std::atomic<bool> has_warned = false;
    if (!encoding && !has_warned.exchange(true)) {
      log::warn(path, " is not UTF-8, so it and any others like it are read as Windows-1252; ",
                "set data.encoding to the right one, such as GBK or Windows-1252");
    }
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
