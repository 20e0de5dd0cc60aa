#pragma once

#include <memory>
#include <optional>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/dist/gradient_buckets.h"
#include "cairn/dist/process_group.h"
#include "cairn/dist/weight_exchange.h"
#include "cairn/models/buffer_journal.h"
#include "cairn/optim/ema.h"
#include "cairn/optim/loss_scaler.h"
#include "cairn/optim/updater.h"
#include "cairn/setup/splits.h"
#include "cairn/tasks/task.h"
#include "cairn/train/callback_list.h"
#include "cairn/train/loss_trend.h"

namespace cairn {

/// Everything that training changes. Building it allocates all of its memory, the same for a fresh
/// run as for a resumed one.
struct TrainState {
  /// The gradients are laid out for a sum over that many ranks. With a group, the state begins
  /// sharded over them. The group must outlive it.
  TrainState(const Config& config, const Splits& data, at::Device device, int64_t ranks = 1,
             ProcessGroup* shards_over = nullptr);

  bool is_sharded() const { return exchange.has_value(); }
  /// Frees the optimizer's state and the EMA of the tensors that other ranks own. It changes no
  /// value, and issues no collective.
  void shard(ProcessGroup& group, int64_t ranks);
  /// Allocates those instead, with their initial values.
  void make_whole();

  /// In a sharded state, throws on all ranks unless they have the same `WeightExchange::checksums`.
  void require_equal_weights(ProcessGroup& group, const at::Tensor& checksums);
  /// Swaps the EMA with the live weights, on all ranks.
  void swap_ema(ProcessGroup& group);

  /// The one list that saving and restoring walk.
  StateList parts();

  /// Gives all ranks rank 0's initial weights, or those of `model.weights`, as the task has fitted
  /// them to the data.
  void initialise(FileSystem& files, ProcessGroup& group, const Config& config, const Task& task,
                  const Splits& data);

  void restore(FileSystem& files, ProcessGroup& group, const Checkpoint& checkpoint);

  Model model;
  BufferJournal journal;
  GradientBuckets gradients;
  std::unique_ptr<Optimizer> optimizer;
  std::optional<Ema> ema;
  std::unique_ptr<Updater> updater;
  std::optional<WeightExchange> exchange;
  std::optional<LossScaler> scaler;
  CallbackList callbacks;
  Progress progress;
  LossTrend loss_trend;

  /// False while a step or a validation has changed some of the parts and not yet the others.
  bool is_consistent = true;

 private:
  void follow_owners();
};

}  // namespace cairn
