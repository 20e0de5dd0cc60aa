#pragma once

#include <string>

#include "cairn/config/key.h"

namespace YAML {  // NOLINT(readability-identifier-naming): yaml-cpp's
class Node;
}

namespace cairn {

/// What `key` accepts, in words: "a whole number from 1 to 1024, or auto".
std::string describe_values(const Key& key);

/// Checks `node` against the key's type and range, or refuses it naming `origin`.
Json parse_value(const Key& key, const YAML::Node& node, const std::string& origin);

}  // namespace cairn
