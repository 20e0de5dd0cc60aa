#pragma once

#include <string>

#include "cairn/config/config.h"

namespace cairn {

/// Every key with its value. Reading the text back gives the same config.
std::string config_to_yaml(const Config& config);

/// A Markdown table of all keys.
std::string key_reference();

/// "10 classes, 224 pixels" or "391x291 pixels, grey". The config must be resolved.
std::string describe_input(const Config& config, size_t classes);

}  // namespace cairn
