#pragma once

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"
#include "cairn/setup/requests.h"

namespace cairn {

/// Returns the config for `cairn data`, which needs no model. The `forced` overrides come last.
Config config_for_data(FileSystem& files, ConfigSource source,
                       const std::vector<std::string>& forced);

}  // namespace cairn
