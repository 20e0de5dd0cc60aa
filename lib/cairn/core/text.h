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

// Small helpers for the text of messages. All of them are safe from any thread.

/// Returns what `operator<<` prints for each of `parts`, joined. Paths print without quotes.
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

/// Returns the parts with the separator between each two.
std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Returns the first ten parts with commas between them, followed by the number of the rest.
std::string join_some(std::vector<std::string> parts);

/// Returns "1 rank" or "2 ranks". `many` is the plural, if that is not `one` with an s.
std::string counted(int64_t count, std::string_view one, std::string_view many = {});

/// Breaks a line into those of up to `width` bytes, where it can after a clause and otherwise after
/// a word. A longer word stays whole.
std::vector<std::string> wrap(std::string_view line, size_t width);

/// Returns the word as a shell takes it, in quotes if it needs them.
std::string for_shell(const std::string& word);

/// Returns the text in double quotes. It escapes nothing.
std::string in_quotes(std::string_view text);
/// Returns the text with its ASCII letters in lower case.
std::string lowercase(std::string_view text);
/// Returns the value with that many digits after the point.
std::string fixed(double value, int decimals);

/// Returns a size such as "512 B" or "1.5 GiB".
std::string format_byte_count(double bytes);
template <std::integral Count>
std::string format_bytes(Count bytes) {
  return format_byte_count(static_cast<double>(bytes));
}

/// Returns a duration such as "42s", "3m05s" or "2h07m".
std::string format_duration(double seconds);

/// Returns the decimal integer that is the whole of `text`, or nothing.
std::optional<int64_t> parse_integer(std::string_view text);

/// Returns the finite number that is the whole of `text`, or nothing. It may have a point and an
/// exponent.
std::optional<double> parse_real(std::string_view text);

/// Whether the bytes are valid UTF-8.
bool is_utf8(const std::string& text);

/// Returns the characters of the text. It throws if the text is not valid UTF-8.
std::u32string code_points(const std::string& text);

/// Returns the candidate that `word` is most likely a misspelling of, if any is near enough.
std::optional<std::string> closest(std::string_view word,
                                   const std::vector<std::string>& candidates);

/// Returns `did you mean "x"?` if a candidate is near `word`, and otherwise the list of candidates.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates);

/// Returns the text without the user and the password of any URL in it.
std::string without_passwords(std::string text);

}  // namespace cairn
