#pragma once

#include <string_view>

namespace cairn {

// The names of the files in a run folder. docs/checkpoints.md says what each holds.

inline constexpr const char* kConfigName = "config.yaml";
inline constexpr const char* kMetricsName = "metrics.jsonl";
inline constexpr const char* kStatusName = "status.json";
inline constexpr const char* kTensorBoardName = "tensorboard";
inline constexpr const char* kTraceName = "trace.json";
inline constexpr const char* kValidationName = "validation";
inline constexpr const char* kLatestDetailsName = "validation/latest.json";
inline constexpr const char* kBestDetailsName = "validation/best.json";
inline constexpr const char* kBestName = "best";
inline constexpr const char* kCheckpointsName = "checkpoints";
inline constexpr const char* kSetAsideName = "set-aside";
inline constexpr const char* kManifestName = "manifest.json";

inline constexpr const char* kLockName = ".lock";
/// It names the one process that may change the folder.
inline constexpr const char* kClaimName = ".claim";
/// It holds the target's path within the run folder while a rollback is under way.
inline constexpr const char* kRollbackName = ".rollback";
/// Rank 0 leaves its mark here when it saves after a failure, which shows that it is alive.
inline constexpr const char* kRescueName = ".rescue";
/// It is in `checkpoints/` if folders there may be unfinished.
inline constexpr const char* kManifestLastName = ".manifest-last";
/// The name of whatever is still being written begins with this.
inline constexpr std::string_view kPartialPrefix = ".partial-";

inline constexpr const char* kHoldoutName = "holdout.ids";

}  // namespace cairn
