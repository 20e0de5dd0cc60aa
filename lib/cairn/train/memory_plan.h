#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cairn/memory/tracker.h"
#include "cairn/setup/rank_context.h"
#include "cairn/setup/splits.h"

namespace cairn {

/// Where one rank's memory will go.
struct MemoryPlan {
  int64_t micro_batch = 0;  ///< The configured one, or what `auto` would choose.
  std::vector<PhaseMemory> phases;
  int64_t peak = 0;
  int64_t limit = 0;
  bool fits = false;
  bool recomputes = false;  ///< Whether `auto` turns activation checkpointing on.
  bool is_sharded = false;
  bool had_dry_run = false;         ///< Whether the peaks were measured at this very size.
  bool is_lower_bound = false;      ///< Whether some kernels were taken for want of memory.
  int64_t largest_micro_batch = 0;  ///< 0 if none fits.
  int64_t smallest_need = 0;        ///< The peak with the smallest micro-batch, if none fits.

  int64_t snapshot = 0;     ///< What background saves would take, if they are wanted.
  bool background = false;  ///< Whether there is room for that. The peaks then count it.

  int64_t shard_buffers = 0;  ///< The host memory for blocks of shards, which the peaks leave out.
  int64_t workers = 0;        ///< The same for the processes of Python datasets.
  bool has_room_for_workers = true;  ///< On this host, for all of its ranks.

  Json to_json() const;
  /// The table and the verdict.
  std::string to_text() const;
};

/// Builds the run, makes dry runs of it and frees it all again, with no collective. It goes past
/// `memory.limit` where it must to say what a run would need. With `chooses`, the layout's
/// micro-batch is only an upper bound.
MemoryPlan plan_memory(const Config& config, ProcessGroup& group, const RankContext& context,
                       const Splits& data, bool chooses);

/// Throws, on all ranks, an error that gives the phase, the use of memory and the settings that
/// would fit. The run's memory must have been freed.
[[noreturn]] void explain_out_of_memory(const SharedOutOfMemory& oom, const Config& config,
                                        ProcessGroup& group, const RankContext& context,
                                        const Splits& data, MemoryTracker& tracker,
                                        bool is_under_way);

}  // namespace cairn
