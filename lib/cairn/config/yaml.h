#pragma once

#include <yaml-cpp/yaml.h>

#include <string>
#include <vector>

namespace cairn {

/// Returns the documents of a user's text, of which there is at least one. It throws a
/// `YAML::Exception` if the text is not valid, or is over the limits in the manual.
std::vector<YAML::Node> load_yaml(const std::string& text);

}  // namespace cairn
