#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cairn/core/error.h"

namespace cairn {

/// torchrun's flags.
struct LaunchOptions {
  int processes_per_node = 1;
  int nodes = 1;
  int node_rank = 0;
  std::optional<std::string> master_addr;
  std::optional<int> master_port;
  bool standalone = false;
};

/// Runs this node's ranks of `command` until all have ended. When one fails, the rest are killed
/// and its error is thrown. Signals to stop are passed on. Call it from the main thread.
ExitCode launch(const LaunchOptions& options, const std::vector<std::string>& command);

}  // namespace cairn
