#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace cairn {

/// Joins the printed forms of `parts`. Paths print without quotes.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  const auto put = [&out]<class Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, std::filesystem::path>) {
      out << part.string();
    } else {
      out << part;
    }
  };
  (put(parts), ...);
  return out.str();
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Joins with commas, naming the first few and counting the rest.
std::string join_some(std::vector<std::string> parts);

/// "1 rank", "2 ranks".
std::string counted(int64_t count, std::string_view one, std::string_view many = {});

std::string in_quotes(std::string_view text);
std::string lowercase(std::string_view text);
std::string fixed(double value, int decimals);
std::string format_byte_count(double bytes);

template <std::integral Count>
std::string format_bytes(Count bytes) {
  return format_byte_count(static_cast<double>(bytes));
}

/// "42s", "3m05s", "2h07m".
std::string format_duration(double seconds);

/// The whole of `text` as a decimal integer, or nothing.
std::optional<int64_t> parse_integer(std::string_view text);

/// The same for a finite number, which may have a point and an exponent.
std::optional<double> parse_real(std::string_view text);

bool is_utf8(const std::string& text);

/// The candidate that `word` is most likely a misspelling of, if any is near enough.
std::optional<std::string> closest(std::string_view word,
                                   const std::vector<std::string>& candidates);

/// `did you mean "x"?` if a candidate is near `word`, and otherwise the list of candidates.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace cairn
