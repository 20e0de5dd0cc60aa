#include "cairn/config/print.h"

#include "cairn/config/key.h"
#include "cairn/config/value.h"

namespace cairn {
namespace {

std::string default_of(const Key& key) {
  const Json& value = key.default_value;
  return value.is_string() ? value.get<std::string>() : yaml_value(value);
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
    const std::string shown = default_of(key);
    text += cat("| `", key.name, "` | ", key.required ? "required" : "`" + shown + "`", " | ",
                describe_values(key), " | ", describe_effect(key.on_resume), " | ", key.meaning,
                key.aliases.empty()
                    ? ""
                    : " It may also be written as `" + join(key.aliases, "` or `") + "`.",
                " |\n");
  }
  return text;
}

std::string search_keys(const std::string& word, size_t columns) {
  const auto has_word = [sought = lowercase(word)](const std::string& text) {
    return lowercase(text).find(sought) != std::string::npos;
  };
  Config config;
  std::vector<std::string> names;
  std::vector<std::string> by_name;
  std::vector<std::string> by_meaning;
  for (const Key& key : bind_keys(config)) {
    names.insert(names.end(), {key.name, key.name.substr(key.name.find('.') + 1)});
    const bool is_named = has_word(key.name) || std::ranges::any_of(key.aliases, has_word);
    if (!is_named && !has_word(key.meaning) && !std::ranges::any_of(key.choices, has_word)) {
      continue;
    }
    const std::string about = cat(key.meaning, " It takes ", describe_values(key),
                                  ". On a resume it is ", describe_effect(key.on_resume), ".");
    (is_named ? by_name : by_meaning)
        .push_back(cat(key.name, key.required ? " (required)" : ": " + default_of(key), "\n  ",
                       join(wrap(about, columns - 2), "\n  "), "\n"));
  }
  by_name.insert(by_name.end(), by_meaning.begin(), by_meaning.end());
  if (by_name.empty()) {
    refuse("no key mentions ", in_quotes(word), "; ",
           closest(word, names) ? suggest(word, names) : "`cairn keys` lists them all");
  }
  return join(by_name, "\n");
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
