#pragma once

#include "cairn/train/replica.h"

namespace cairn {

/// Returns the least size that `train.micro_batch: auto` may take for this model.
int64_t least_micro_batch(const Config& config, const Model& model);

/// Whether the run turns activation checkpointing on when memory is short.
bool may_recompute(const Config& config);

/// Fits a step into the memory. It settles the micro-batch size, which it keeps in the rank
/// context's layout, and allocates the loaders for it. All ranks make the same calls, and end with
/// the same settings.
class BatchSizeFinder {
 public:
  /// `shard` shards the state on all ranks.
  BatchSizeFinder(const Config& config, ProcessGroup& group, RankContext& context, Replica& replica,
                  std::function<void()> shard)
      : config_(config),
        group_(group),
        context_(context),
        replica_(replica),
        shard_(std::move(shard)) {}

  /// A fresh run with `auto` takes the largest size that is foreseen to fit on every rank. A
  /// resumed one keeps its size, unless it `may_shrink` and must.
  void choose(bool is_fresh, bool may_shrink);

  /// Recomputes activations from now on, or else shards the state, or else moves to a smaller size
  /// if the size is `auto` and the run `may_shrink`. If it can do none of that, it throws `oom`.
  void make_room(const SharedOutOfMemory& oom, bool may_shrink);

  /// Shards the state, if that may make room for the current size. Returns whether it did.
  bool make_room_by_sharding();

 private:
  /// The least of the ranks' answers. `answer` may issue no collective.
  int64_t min_over_ranks(const std::function<int64_t()>& answer);
  int64_t largest_that_fits(int64_t most);
  int64_t choose_for_new_run();
  /// With `rehearses`, it makes a dry run at that very size.
  bool is_foreseen_to_fit(int64_t size, bool rehearses);
  /// Returns false if that is on already, or is not allowed.
  bool start_recomputing();
  /// The same, and it also returns false if a step of that size is foreseen not to fit even so. It
  /// frees the loaders.
  bool start_sharding(int64_t size);
  bool can_shard() const;
  void allocate(int64_t micro_batch, bool may_shrink);

  const Config& config_;
  ProcessGroup& group_;
  RankContext& context_;
  Replica& replica_;
  std::function<void()> shard_;
  bool recomputes_ = false;
};

}  // namespace cairn
