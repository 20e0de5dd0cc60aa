#pragma once

#include "cairn/core/json.h"

namespace cairn {

/// Returns a JSON schema of config files, by which editors complete and check them.
Json config_schema();

}  // namespace cairn
