#pragma once

#include <string>

#include "cairn/config/config.h"

namespace cairn {

/// Returns the value as YAML on one line.
std::string yaml_value(const Json& value);

/// Every key with its value. Reading the text back gives the same config.
std::string config_to_yaml(const Config& config);

/// A Markdown table of all keys.
std::string key_reference();

/// Describes the keys that have the word in their name or, after those, in their meaning. It
/// refuses a word that none has.
std::string search_keys(const std::string& word, size_t columns);

/// "10 classes, 224 pixels" or "391x291 pixels, grey". The config must be resolved.
std::string describe_input(const Config& config, size_t classes);

}  // namespace cairn
