#pragma once

#include <string>
#include <vector>

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// Reads a YAML file over the defaults, after the files that it names under `base`.
Config read_config(FileSystem& files, const Path& path);

/// Applies `key.path=value` assignments in order.
void apply_overrides(Config& config, const std::vector<std::string>& assignments);

}  // namespace cairn
