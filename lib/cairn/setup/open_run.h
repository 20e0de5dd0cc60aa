#pragma once

#include <memory>
#include <optional>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/config/config.h"
#include "cairn/dist/process_group.h"
#include "cairn/setup/load_config.h"
#include "cairn/setup/start_kind.h"

namespace cairn {

/// What rank 0 finds on disk, and shares with the others.
struct RunSetup {
  StartKind kind = StartKind::kFresh;
  Config config;                         ///< Resolved, except for what the data decides.
  std::optional<Checkpoint> checkpoint;  ///< Verified. Nothing for a fresh start.
  std::unique_ptr<RunFolder> folder;     ///< Locked. Only on rank 0, and only for training.
  /// What this job's earlier starts have called it in their claims.
  std::string job = {};  // NOLINT(readability-redundant-member-init)
  /// Whether it was told to resume, or was restarted. A start at step 0 is then the same run again.
  bool is_requeued = false;
  /// The last step that the folder had a checkpoint of, intact or not, when it was looked at.
  int64_t newest_step_seen = 0;
};

/// `dist.timeout_s` as far as this rank can tell by itself, for joining the others. `run` is a run
/// folder or a checkpoint, whose config counts if there is no file.
double timeout_for_joining(FileSystem& files, const ConfigSource& source,
                           const std::optional<Path>& run);

/// Locks the run folder, chooses a checkpoint and reads the config. It changes no earlier run.
/// A restart waits for the lock for half of `timeout_s`.
RunSetup open_run(FileSystem& files, ProcessGroup& group, const TrainRequest& request,
                  double timeout_s);

RunSetup open_for_evaluation(FileSystem& files, ProcessGroup& group, const EvalRequest& request);

}  // namespace cairn
