#pragma once

#include <string>

#include "cairn/config/config.h"

namespace cairn {

/// Every key with its value. Reading the text back gives the same config.
std::string config_to_yaml(const Config& config);

/// A Markdown table of all keys.
std::string key_reference();

}  // namespace cairn
