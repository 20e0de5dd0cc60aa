#include "cairn/config/print.h"

#include "cairn/config/key.h"
#include "cairn/config/value.h"

namespace cairn {
namespace {

/// JSON is YAML, but readers of YAML 1.1 take an exponent for a number only after a point.
std::string yaml_value(const Json& value) {
  if (value.is_array()) {
    std::vector<std::string> items;
    for (const Json& item : value) items.push_back(yaml_value(item));
    return "[" + join(items, ", ") + "]";
  }
  if (value.is_object()) {
    std::vector<std::string> items;
    for (const auto& item : value.items()) {
      items.push_back(cat(Json(item.key()), ": ", yaml_value(item.value())));
    }
    return "{" + join(items, ", ") + "}";
  }
  std::string text = value.dump();
  if (value.is_number_float() && text.find('.') == std::string::npos) {
    text.insert(text.find('e'), ".0");
  }
  return text;
}

const char* describe_effect(OnResume effect) {
  switch (effect) {
    case OnResume::kFree:
      return "free";
    case OnResume::kReported:
      return "reported";
    case OnResume::kGuarded:
      return "guarded";
    default:
      return "fixed";
  }
}

}  // namespace

std::string config_to_yaml(const Config& config) {
  const Json json = config_to_json(config);
  std::string text;
  for (const auto& [name, value] : json.items()) {
    if (!value.is_object()) {
      text += cat(name, ": ", yaml_value(value), "\n");
      continue;
    }
    text += name + ":\n";
    for (const auto& member : value.items()) {
      text += cat("  ", member.key(), ": ", yaml_value(member.value()), "\n");
    }
  }
  return text;
}

std::string key_reference() {
  Config config;
  std::string text = "| Key | Default | Values | On resume | Meaning |\n";
  text += "| --- | --- | --- | --- | --- |\n";
  for (const Key& key : bind_keys(config)) {
    const Json& value = key.default_value;
    const std::string shown = value.is_string() ? value.get<std::string>() : yaml_value(value);
    text += cat("| `", key.name, "` | ", key.required ? "required" : "`" + shown + "`", " | ",
                describe_values(key), " | ", describe_effect(key.on_resume), " | ", key.meaning,
                key.aliases.empty()
                    ? ""
                    : " It may also be written as `" + join(key.aliases, "` or `") + "`.",
                " |\n");
  }
  return text;
}

std::string describe_input(const Config& config, size_t classes) {
  const DataConfig& data = config.data;
  if (data.frame_size) {
    return cat(data.frame_width(), "x", data.frame_height(), " pixels, ",
               data.channels == 1 ? "grey" : "colour");
  }
  std::vector<std::string> facts;
  const auto count = static_cast<int64_t>(classes);
  if (count > 0) {
    facts.push_back(data.target_mean ? counted(count, "target")
                                     : counted(count, "class", "classes"));
  }
  if (data.image_size) {
    facts.push_back(cat(data.image_width(),
                        data.more_image_size.empty() ? "" : cat("x", data.image_height()),
                        " pixels"));
  }
  if (data.has_levels()) facts.push_back(counted(data.input_channels(), "channel") + " of floats");
  if (data.prepared) facts.emplace_back("prepared in Python");
  return facts.empty() ? "task " + config.task : join(facts, ", ");
}

}  // namespace cairn
