#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

namespace cairn {

/// Objects keep the order in which their keys were added.
using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

template <class Value>
Json json_or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <class Value>
std::optional<Value> unless_null(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<Value>());
}

/// Whether more than 32 lists and objects are open at any point of the text. With `counts_keys`,
/// also whether its objects have as many pairs of keys as one object of 20,000 keys has.
bool exceeds_json_limits(std::string_view json, bool counts_keys);

/// Parses text from a file. The result `is_discarded()` if the text is not JSON or exceeds the
/// limits above. Copying and printing a value recurse, and `Json` finds a key by going through the
/// others. A file that may have many keys needs `nlohmann::json`, for which they are not counted.
template <class Value = Json>
Value parse_json(std::string_view text) {
  // The parser's callback could check the depth, but it takes quadratic time on many objects.
  if (exceeds_json_limits(text, std::is_same_v<Value, Json>)) {
    return Value(Value::value_t::discarded);
  }
  return Value::parse(text, nullptr, /*allow_exceptions=*/false);
}

}  // namespace cairn
