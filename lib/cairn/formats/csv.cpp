#include "cairn/formats/csv.h"

#include <algorithm>
#include <array>
#include <utility>

namespace cairn {
namespace {

/// The candidate that is on the most of the first lines, outside quotes.
FoundDelimiter find_delimiter(std::string_view text) {
  constexpr std::string_view kCandidates = "\t;,|";
  std::array<int, kCandidates.size()> lines{};
  std::array<bool, kCandidates.size()> on_this_line{};
  bool quoted = false;
  for (const char character : text.substr(0, size_t{1} << 16U)) {
    quoted = quoted != (character == '"');
    if (quoted) continue;
    if (character == '\n') on_this_line = {};
    const size_t which = kCandidates.find(character);
    if (which != std::string_view::npos && !std::exchange(on_this_line.at(which), true)) {
      ++lines.at(which);
    }
  }
  const auto best = static_cast<size_t>(std::ranges::max_element(lines) - lines.begin());
  FoundDelimiter found{.chosen = kCandidates[best], .rival = {}};
  // Nobody puts tabs within a cell.
  for (size_t other = best + 1; best > 0 && other < lines.size(); ++other) {
    if (lines.at(other) == lines.at(best)) found.rival = kCandidates[other];
  }
  return found;
}

class CsvParser {
 public:
  CsvParser(std::string_view text, const Path& path, std::optional<char> delimiter)
      : unread_(text), path_(path) {
    // Excel's way of naming the delimiter.
    if (text.starts_with("sep=") && text.find('\n') == 5) {
      delimiter_ = delimiter.value_or(text[4]);
      unread_.remove_prefix(6);
      ++line_;
    } else {
      const FoundDelimiter found =
          delimiter ? FoundDelimiter{.chosen = *delimiter, .rival = {}} : find_delimiter(text);
      delimiter_ = found.chosen;
      rival_ = found.rival;
    }
  }

  FoundDelimiter delimiter() const { return {.chosen = delimiter_, .rival = rival_}; }
  bool has_more() const { return !unread_.empty(); }
  int64_t line() const { return line_; }

  CsvRow next_row() {
    constexpr size_t kMaxColumns = 100'000;
    CsvRow row{next_field()};
    while (skip(delimiter_)) {
      if (row.size() == kMaxColumns) {
        refuse(path_, ":", line_, ": more than ", kMaxColumns, " columns");
      }
      row.push_back(next_field());
    }
    skip('\n');
    ++line_;
    return row;
  }

 private:
  bool skip(char character) {
    const bool is_next = unread_.starts_with(character);
    if (is_next) unread_.remove_prefix(1);
    return is_next;
  }

  std::string_view take_up_to(size_t end) {
    const std::string_view taken = unread_.substr(0, end);
    unread_.remove_prefix(taken.size());
    return taken;
  }

  std::string next_field() {
    std::string field;
    take_up_to(unread_.find_first_not_of(' '));
    // Two quotes in a row end one part and begin the next.
    for (bool first = true; skip('"'); first = false) {
      if (!first) field += '"';
      field += take_up_to(unread_.find('"'));
      if (!skip('"')) refuse(path_, ":", line_, ": a quote is never closed");
    }
    line_ += std::ranges::count(field, '\n');
    field += take_up_to(unread_.find_first_of(std::string{delimiter_, '\n'}));
    return std::string(trimmed(field));
  }

  std::string_view unread_;
  const Path& path_;
  std::optional<char> rival_;
  char delimiter_;
  int64_t line_ = 1;
};

}  // namespace

void read_csv(FileSystem& files, const Path& path, const CsvDialect& dialect,
              const std::function<void(FoundDelimiter)>& begin,
              const std::function<void(const CsvRow& row, int64_t line)>& use) {
  const std::string text = read_text_file(files, path, uint64_t{1} << 30U, dialect.encoding);
  CsvParser parser(text, path, dialect.delimiter);
  begin(parser.delimiter());
  while (parser.has_more()) {
    const int64_t line = parser.line();
    const CsvRow row = parser.next_row();
    if (!std::ranges::all_of(row, &std::string::empty)) use(row, line);
  }
}

}  // namespace cairn
