#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/error.h"
#include "cairn/core/file_system.h"
#include "cairn/core/json.h"

// What a program calls. Every rank calls it, with the same request.
namespace cairn {

struct TrainRequest {
  std::optional<Path> config_file;
  std::vector<std::string> overrides;  ///< Each is `key.path=value`.
  bool resume = false;
  std::optional<Path>
      resume_from;  ///< A run folder or a checkpoint, in place of the output folder.
  bool allow_changes = false;
  std::optional<int64_t> stop_at_step;
};

ExitCode train(FileSystem& files, const TrainRequest& request);

struct EvalRequest {
  Path path;  ///< A run folder or a checkpoint.
  std::vector<std::string> overrides;
};

/// The `eval` event on rank 0, and null on the others.
Json evaluate(FileSystem& files, const EvalRequest& request);

}  // namespace cairn
