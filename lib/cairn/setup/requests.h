#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

/// Where a command takes its config from.
struct ConfigSource {
  /// A YAML file. Without one, the config is a checkpoint's or has only the overrides.
  std::optional<Path> config_file;
  /// Assignments of the form `key.path=value`, which are applied in order after the file.
  std::vector<std::string> overrides;
};

/// The arguments of `cairn train`.
struct TrainRequest : ConfigSource {
  /// Whether to continue from a checkpoint, if there is one.
  bool resume = false;
  /// The run folder or the checkpoint to continue from. The default is the output folder.
  std::optional<Path> resume_from;
  /// Whether a resume may differ from its checkpoint in ways that change the run.
  bool allow_changes = false;
  /// The step after which to save and return. It does not change the schedule.
  std::optional<int64_t> stop_at_step;
  /// Whether to write a trace of a few steps to the run folder.
  bool profile = false;
};

/// The arguments of `cairn eval`.
struct EvalRequest {
  /// A run folder or a checkpoint.
  Path path;
  /// Assignments of the form `key.path=value`, which are applied to the checkpoint's config.
  std::vector<std::string> overrides;
  /// Where a detector's boxes are written, as COCO's file of results.
  std::optional<Path> coco_results = std::nullopt;
};

}  // namespace cairn
