#pragma once

#include <string>
#include <vector>

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// Reads a YAML file over `config`, after the files that it names under `base`.
Config read_config(FileSystem& files, const Path& path, Config config = Config());

/// Sets a key with the checks that a file's value gets.
void assign_key(Config& config, const std::string& key, const Json& value,
                const std::string& origin);

/// Applies `key.path=value` assignments in order.
void apply_overrides(Config& config, const std::vector<std::string>& assignments);

/// Gives each of these keys its value, unless it has left its default. They do not count as set.
void take_decisions(Config& config, const Json& values);

}  // namespace cairn
