#include "cairn/config/schema.h"

#include <cmath>

#include "cairn/config/key.h"

namespace cairn {
namespace {

Json schema_of_one(const Key& key) {
  if (key.type == ValueType::kBoolean) return {{"type", "boolean"}};
  if (!key.choices.empty()) return {{"enum", key.choices}};
  // YAML takes a name such as 7 for a number.
  if (key.type != ValueType::kInteger && key.type != ValueType::kNumber) {
    return {{"type", Json::array({"string", "number"})}};
  }
  const Range& range = key.range;
  Json schema = {{"type", key.type == ValueType::kInteger ? "integer" : "number"}};
  if (std::isfinite(range.low)) {
    schema[range.excludes_low ? "exclusiveMinimum" : "minimum"] = range.low;
  }
  if (std::isfinite(range.high)) {
    schema[range.excludes_high ? "exclusiveMaximum" : "maximum"] = range.high;
  }
  return schema;
}

Json schema_of(const Key& key) {
  const Json one = schema_of_one(key);
  Json list = {
      {"type", "array"}, {"items", one}, {"minItems", std::max<size_t>(key.list_length, 1)}};
  if (key.list_length > 0) list["maxItems"] = key.list_length;
  Json forms = Json::array();
  if (key.is_map) forms.push_back({{"type", "object"}, {"additionalProperties", one}});
  if (!key.is_map && !key.is_list) forms.push_back(one);
  if (key.is_list || key.may_be_list) forms.push_back(list);
  if (key.may_be_auto) forms.push_back({{"const", "auto"}});
  if (key.may_be_null) forms.push_back({{"type", "null"}});
  Json schema = {{"description", key.meaning}, {"anyOf", forms}};
  if (!key.required) schema["default"] = key.default_value;
  return schema;
}

Json empty_section() {
  return {{"type", Json::array({"object", "null"})},
          {"additionalProperties", false},
          {"properties", Json::object()}};
}

}  // namespace

Json config_schema() {
  Json schema = {{"$schema", "http://json-schema.org/draft-07/schema#"},
                 {"title", "A config of Cairn"}};
  schema.update(empty_section());
  schema["properties"]["base"] = {{"description", "Configs whose keys this one starts from."},
                                  {"type", Json::array({"string", "array"})}};
  Config config;
  for (const Key& key : bind_keys(config)) {
    std::vector<std::string> names = key.aliases;
    names.push_back(key.name);
    for (const std::string& name : names) {
      const size_t dot = name.find('.');
      if (dot == std::string::npos) {
        schema["properties"][name] = schema_of(key);
        continue;
      }
      // A file may also have the whole name. As a pattern, it stays out of an editor's suggestions.
      schema["patternProperties"][cat("^", name.substr(0, dot), "\\", name.substr(dot), "$")] =
          schema_of(key);
      Json& section = schema["properties"][name.substr(0, dot)];
      if (section.is_null()) section = empty_section();
      section["properties"][name.substr(dot + 1)] = schema_of(key);
    }
  }
  return schema;
}

}  // namespace cairn
