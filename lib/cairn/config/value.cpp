#include "cairn/config/value.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "cairn/core/file_system.h"

namespace cairn {
namespace {

constexpr size_t kMaxListLength = 1024;

std::string describe_range(const Range& range) {
  const auto shown = [](double bound) { return cat(std::setprecision(10), bound); };
  std::string low = (range.excludes_low ? "above " : "from ") + shown(range.low);
  if (std::isinf(range.high)) return low;
  if (range.excludes_high) return low + " to below " + shown(range.high);
  return low + (range.excludes_low ? " up to " : " to ") + shown(range.high);
}

std::string describe_numbers(const Key& key) {
  const char* noun = key.type == ValueType::kInteger ? "whole number" : "number";
  const std::string count = key.list_length == 0 ? "" : cat(key.list_length, " ");
  return cat(key.is_list ? cat("a list of ", count, noun, "s") : cat("a ", noun), " ",
             describe_range(key.range),
             key.may_be_list ? cat(", or a list of ", key.list_length) : "");
}

bool is_within(double value, const Range& range) {
  return (range.excludes_low ? value > range.low : value >= range.low) &&
         (range.excludes_high ? value < range.high : value <= range.high);
}

/// Decimal, with an optional sign, exponent, and underscores between digits.
std::string plain_digits(std::string text) {
  if (text.starts_with('+')) text.erase(0, 1);
  if (!text.starts_with('_')) std::erase(text, '_');
  return text;
}

std::optional<double> parse_number(const std::string& written) {
  return parse_real(plain_digits(written));
}

/// "8GiB", "1.5 GB" or a number of bytes. A bare "G" is binary, as in Slurm and Docker.
std::optional<double> parse_bytes(const std::string& text) {
  const size_t end = text.find_last_of("0123456789") + 1;
  const auto amount = parse_number(text.substr(0, end));
  std::string unit = lowercase(text.substr(end));
  std::erase(unit, ' ');
  if (!amount || unit.empty() || unit == "b") return amount;
  const size_t prefix = std::string_view("kmgt").find(unit.front());
  const std::string rest = unit.substr(1);
  const bool is_binary = rest.empty() || rest == "i" || rest == "ib";
  if (prefix == std::string_view::npos || (!is_binary && rest != "b")) return std::nullopt;
  return *amount * std::pow(is_binary ? 1024 : 1000, prefix + 1);
}

class ValueParser {
 public:
  ValueParser(const Key& key, const std::string& origin) : key_(key), origin_(origin) {}

  Json parse(const YAML::Node& node) const {
    if (key_.may_be_null && node.IsNull()) return nullptr;
    if (key_.may_be_auto && node.IsScalar() && node.Scalar() == "auto") return "auto";
    if (key_.is_map) return parse_map(node);
    if (!key_.is_list && !(key_.may_be_list && node.IsSequence())) return parse_one(node);
    if (!node.IsSequence()) reject(node, cat("write it in brackets, as in ", example_list()));
    if (node.size() == 0 || node.size() > kMaxListLength ||
        (key_.list_length != 0 && node.size() != key_.list_length)) {
      reject(node, cat("write it as in ", example_list()));
    }
    Json list = Json::array();
    for (const YAML::Node& item : node) list.push_back(parse_one(item));
    return list;
  }

 private:
  Json parse_map(const YAML::Node& node) const {
    if (!node.IsMap() || node.size() > kMaxListLength) {
      reject(node, key_.type == ValueType::kPath ? R"(write it as in {auc: "job.py:auc"})"
                                                 : "write it as in {layer1: 0.1}");
    }
    Json map = Json::object();
    for (const auto& entry : node) {
      const std::string& name = entry.first.Scalar();
      if (name.empty() || !is_utf8(name) || map.contains(name)) {
        reject(entry.first, "each name comes once");
      }
      map[name] = parse_one(entry.second);
    }
    return map;
  }

  std::string example_list() const {
    if (key_.type == ValueType::kWord) return "[jpg, png]";
    if (key_.type == ValueType::kPath) return "[first, second]";
    if (key_.type == ValueType::kBytes) return "[8GiB, 4GiB]";
    if (key_.may_be_list) return "[320, 240]";
    return key_.default_value.is_array() ? key_.default_value.dump() : "[0, 1]";
  }

  [[noreturn]] void reject(const YAML::Node& node, std::string hint = "") const {
    std::string found = "an empty value";
    if (node.IsScalar()) found = in_quotes(node.Scalar().substr(0, 200));
    if (node.IsSequence()) found = cat("a list of ", node.size());
    if (node.IsMap()) found = "a section";
    if (hint.empty() && !key_.required) hint = cat("the default is ", key_.default_value.dump());
    refuse(origin_, ": ", key_.name, " must be ", describe_values(key_), ", not ", found,
           hint.empty() ? "" : "; ", hint);
  }

  Json parse_path(const std::string& text) const {
    try {
      return is_hub_name(text) ? text : absolute_path(text).string();
    } catch (const Error& error) {
      refuse(origin_, ": ", key_.name, ": ", error.what());
    }
  }

  Json parse_one(const YAML::Node& node) const {
    if (!node.IsScalar() || node.Scalar().empty()) reject(node);
    if (!is_utf8(node.Scalar()) || node.Scalar().find('\0') != std::string::npos) {
      refuse(origin_, ": ", key_.name, " is not valid UTF-8 text; save the file as UTF-8");
    }
    switch (key_.type) {
      case ValueType::kWord:
        return parse_word(node);
      case ValueType::kPath:
        return parse_path(node.Scalar());
      case ValueType::kBoolean:
        return parse_boolean(node);
      case ValueType::kBytes:
        return parse_size(node);
      default:
        return parse_numeric(node);
    }
  }

  Json parse_word(const YAML::Node& node) const {
    const std::string& word = node.Scalar();
    if (key_.choices.empty() || std::ranges::count(key_.choices, word) != 0) return word;
    reject(node, closest(word, key_.choices) ? suggest(word, key_.choices) : "");
  }

  Json parse_boolean(const YAML::Node& node) const {
    bool value = false;
    if (!YAML::convert<bool>::decode(node, value)) reject(node);
    reject_if_quoted(node);
    return value;
  }

  Json parse_size(const YAML::Node& node) const {
    const auto bytes = parse_bytes(node.Scalar());
    if (!bytes || *bytes > 0x1p60) reject(node);
    if (*bytes < 1024) reject(node, "that is under 1KiB, so give a unit");
    return static_cast<int64_t>(*bytes);
  }

  Json parse_numeric(const YAML::Node& node) const {
    const std::string& text = node.Scalar();
    const auto value = parse_number(text);
    if (!value && text.find(',') != std::string::npos) {
      reject(node, "use a point for decimals, and no commas");
    }
    if (!value && key_.may_be_auto && closest(text, {"auto"})) {
      reject(node, suggest(text, {"auto"}));
    }
    if (!value || !is_within(*value, key_.range)) reject(node);
    reject_if_quoted(node);
    if (key_.type == ValueType::kNumber) return *value;
    if (const auto exact = parse_integer(plain_digits(text))) return *exact;
    if (*value != std::floor(*value) || std::abs(*value) > 0x1p53) reject(node);
    return static_cast<int64_t>(*value);
  }

  void reject_if_quoted(const YAML::Node& node) const {
    if (node.Tag() == "!") reject(node, "remove the quotes");
  }

  const Key& key_;
  const std::string& origin_;
};

}  // namespace

std::string describe_values(const Key& key) {
  std::string text;
  if (key.type == ValueType::kBoolean) {
    text = "true or false";
  } else if (key.type == ValueType::kPath) {
    text = key.may_be_list ? "a path or a list of paths" : "a path";
  } else if (key.type == ValueType::kBytes) {
    text = key.is_list ? "a list of sizes" : "a size such as 8GiB or 500MB";
  } else if (key.type == ValueType::kWord) {
    text = key.choices.empty() ? "a name" : "one of " + join(key.choices, ", ");
    if (key.is_list) text = "a list of names";
    if (key.may_be_list) text = "a name or a list of names";
  } else {
    text = describe_numbers(key);
  }
  if (key.is_map) text = "names, each with " + text;
  if (key.may_be_auto) text += ", or auto";
  if (key.may_be_null) text += ", or null";
  return text;
}

Json parse_value(const Key& key, const YAML::Node& node, const std::string& origin) {
  return ValueParser(key, origin).parse(node);
}

}  // namespace cairn
