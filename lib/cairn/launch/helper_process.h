#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

/// Runs a program, which is looked for on PATH, and waits for it. All that it prints goes to the
/// file `log`. Returns whether it exited with 0, or nothing if it could not be started.
std::optional<bool> run_helper(std::vector<std::string> command, const Path& log);

}  // namespace cairn
