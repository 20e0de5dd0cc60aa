#pragma once

#include <memory>
#include <optional>

#include "cairn/checkpoint/snapshot.h"
#include "cairn/memory/estimator.h"
#include "cairn/train/train_step.h"
#include "cairn/train/validator.h"

namespace cairn {

/// One rank's copy of the model, with everything else that a run keeps on its device. It is built
/// in the same way for a fresh run, a resumed one and a plan, and building it issues no collective.
/// The arguments must outlive it.
class Replica {
 public:
  /// Allocates all but the loaders' buffers and the snapshot, which depend on what is left. The
  /// state is sharded if it may be.
  Replica(const Config& config, ProcessGroup& group, const RankContext& context, const Splits& data,
          MemoryTracker& tracker);

  const Task& task() const { return *task_; }
  TrainState& state() { return state_; }
  TrainStep& train_step() { return train_step_; }
  std::optional<Validator>& validator() { return validator_; }

  /// Whether the state is sharded by `auto`, and this rank has room for the other ranks' shares.
  bool has_room_for_whole_state();
  /// Only before the state has its values.
  void make_whole();
  /// It frees the snapshot too.
  void shard();
  /// What `shard` would free, at the least.
  int64_t bytes_of_other_shares() const { return other_shares_; }

  void allocate_loaders(int64_t micro_batch);

  /// It has this rank's share. There is none if `checkpoint.background` is off, or if it does not
  /// fit.
  void allocate_snapshot(bool host_has_room);
  /// Whether it has room for those of all its ranks. Ask before any of them allocates one.
  bool host_has_room_for_snapshots();
  /// Says that saves are synchronous from now on.
  void free_snapshot();
  std::optional<Snapshot>& snapshot() { return snapshot_; }
  bool snapshot_is_on_device() const { return snapshot_ && !device_.has_own_memory(); }
  /// What a snapshot would take, or 0 if none is wanted.
  int64_t snapshot_bytes();

  /// Frees the loaders' buffers, and returns an estimator that has made no dry run yet.
  MemoryEstimator make_estimator();

 private:
  const Config& config_;
  ProcessGroup& group_;
  const RankContext& context_;
  Device& device_;
  MemoryTracker& tracker_;
  int cores_;
  std::unique_ptr<Task> task_;
  std::unique_ptr<SampleSource> blank_source_;
  std::unique_ptr<SampleSource> blank_val_source_;
  TrainState state_;
  TrainStep train_step_;
  std::optional<Validator> validator_;
  std::optional<Snapshot> snapshot_;
  int64_t other_shares_ = 0;
};

/// Whether that many ranks shard their state when they must.
bool may_shard(const Config& config, int64_t ranks);

/// Whether the host of a GPU has that much to spare for a snapshot.
bool host_has_room_for(int64_t bytes);

}  // namespace cairn
