#include "cairn/core/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>

namespace cairn {
namespace {

template <class Number>
std::optional<Number> parse_whole(std::string_view text) {
  Number value = 0;
  const char* const end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char character : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (character == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string join_some(std::vector<std::string> parts) {
  constexpr size_t kShown = 10;
  if (parts.size() <= kShown) return join(parts, ", ");
  const size_t rest = parts.size() - kShown;
  parts.resize(kShown);
  return cat(join(parts, ", "), " and ", rest, " more");
}

std::string counted(int64_t count, std::string_view one, std::string_view many) {
  if (count == 1) return cat("1 ", one);
  return many.empty() ? cat(count, " ", one, "s") : cat(count, " ", many);
}

std::vector<std::string> wrap(std::string_view line, size_t width) {
  std::vector<std::string> lines;
  while (line.size() > width) {
    size_t end = 0;
    for (const std::string_view pause : {"  ", "; ", ", "}) {
      const size_t found = line.rfind(pause, width - 1);
      if (found != std::string_view::npos && found > width / 2) end = std::max(end, found + 1);
    }
    if (end == 0) end = std::min(line.rfind(' ', width), line.find(' ', width));
    const size_t next = line.find_first_not_of(' ', end);
    if (next == std::string_view::npos) break;
    lines.emplace_back(line.substr(0, line.find_last_not_of(' ', end) + 1));
    line.remove_prefix(next);
  }
  lines.emplace_back(line);
  return lines;
}

std::string for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) != 0 ||
           std::string_view("_-+=:,./@%").find(static_cast<char>(byte)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char character : word) {
    quoted += character == '\'' ? R"('\'')" : std::string(1, character);
  }
  return quoted + "'";
}

std::string in_quotes(std::string_view text) {
  return cat('"', text, '"');
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string fixed(double value, int decimals) {
  return fmt::format("{:.{}f}", value, decimals);
}

std::string format_byte_count(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  double amount = bytes;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return cat(fixed(amount, unit == 0 ? 0 : 1), " ", kUnits.at(unit));
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return cat(whole, "s");
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::optional<int64_t> parse_integer(std::string_view text) {
  return parse_whole<int64_t>(text);
}

std::optional<double> parse_real(std::string_view text) {
  const auto value = parse_whole<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

bool is_utf8(const std::string& text) {
  return utf8::is_valid(text.begin(), text.end());
}

std::u32string code_points(const std::string& text) {
  std::u32string points;
  utf8::utf8to32(text.begin(), text.end(), std::back_inserter(points));
  return points;
}

std::optional<std::string> closest(std::string_view word,
                                   const std::vector<std::string>& candidates) {
  constexpr size_t kMaxWordLength = 100;
  if (word.size() > kMaxWordLength) return std::nullopt;
  const std::string lower = lowercase(word);
  std::optional<std::string> best;
  size_t best_distance = std::string::npos;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(lower, candidate);
    const bool near = distance <= (lower.size() + 2) / 3 ||
                      (lower.size() >= 3 && candidate.find(lower) != std::string::npos);
    if (near && distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string suggest(std::string_view word, const std::vector<std::string>& candidates) {
  if (const auto match = closest(word, candidates)) {
    return cat("did you mean ", in_quotes(*match), "?");
  }
  return cat("choose from ", join(candidates, ", "));
}

std::string without_passwords(std::string text) {
  constexpr std::string_view kMark = "://";
  constexpr size_t kLongestLogin = 4096;
  for (size_t at = text.find(kMark); at != std::string::npos; at = text.find(kMark, at)) {
    at += kMark.size();
    const std::string_view rest = std::string_view(text).substr(at, kLongestLogin);
    const size_t end = rest.substr(0, rest.find_first_of("/ \n")).rfind('@');
    if (end != std::string_view::npos) text.erase(at, end + 1);
  }
  return text;
}

}  // namespace cairn
