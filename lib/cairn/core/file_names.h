#pragma once

namespace cairn {

/// The run folder's log of events, which a checkpoint takes along when it is set aside.
inline constexpr const char* kMetricsName = "metrics.jsonl";

/// The details of the newest validation and of the best one.
inline constexpr const char* kLatestDetailsName = "validation/latest.json";
inline constexpr const char* kBestDetailsName = "validation/best.json";

}  // namespace cairn
