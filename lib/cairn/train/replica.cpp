#include "cairn/train/replica.h"

#include <ATen/ops/empty.h>

#include "cairn/core/host_memory.h"
#include "cairn/core/log.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

int64_t bytes_on(at::Device device, const Stateful& part) {
  int64_t bytes = 0;
  for (const NamedTensor& named : part.tensors()) {
    if (named.tensor.device() == device) bytes += total_bytes({named.tensor});
  }
  return bytes;
}

StateBytes measure_state(const TrainState& state, at::Device device) {
  const auto on_device = [device](const Stateful& part) { return bytes_on(device, part); };
  int64_t gradients = 0;
  for (const auto& bucket : state.gradients.buckets()) {
    gradients += total_bytes(bucket.parameters);
  }
  return {.parameters =
              on_device(state.model) + total_bytes(without_names(state.model.frozen_tensors())),
          .gradients = gradients,
          .optimizer = on_device(*state.optimizer),
          .ema = state.ema ? on_device(*state.ema) : 0};
}

}  // namespace

bool may_shard(const Config& config, int64_t ranks) {
  return ranks > 1 && config.memory.shard_state != false;
}

bool host_has_room_for(int64_t bytes) {
  return bytes <= available_host_bytes() / 10 * 9;
}

Replica::Replica(const Config& config, ProcessGroup& group, const RankContext& context,
                 const Splits& data, MemoryTracker& tracker)
    : config_(config),
      group_(group),
      context_(context),
      device_(*context.device),
      tracker_(tracker),
      cores_(context.env.core_share()),
      task_(find_task(config).make(config, data.classes, device_.where())),
      blank_source_(task_->source(*data.train, Split::kTraining)),
      state_(config, data, device_.where(), context.layout.ranks,
             may_shard(config, context.layout.ranks) ? &group : nullptr),
      train_step_(config, group, device_, *task_, *data.train, state_, context.layout.ranks) {
  task_->see_training_data(*data.train);
  if (data.val) validator_.emplace(config, group, device_, *task_, *data.val);
  if (data.val && task_->validation_spec()) {
    blank_val_source_ = task_->source(*data.val, Split::kValidation);
  }
  other_shares_ = bytes_on(at::kMeta, *state_.optimizer);
  if (state_.ema && !(state_.ema->is_on_host() && device_.has_own_memory())) {
    other_shares_ += bytes_on(at::kMeta, *state_.ema);
  }
  tracker.set_state(measure_state(state_, device_.where()));
}

bool Replica::has_room_for_whole_state() {
  return state_.is_sharded() && !config_.memory.shard_state.has_value() &&
         device_.memory_use().live + other_shares_ <= context_.planning_room();
}

void Replica::make_whole() {
  state_.make_whole();
  device_.release_cache();
  tracker_.set_state(measure_state(state_, device_.where()));
}

void Replica::shard() {
  snapshot_.reset();
  train_step_.free_loader();  // That drops the graph of the update too.
  state_.shard(group_, context_.layout.ranks);
  device_.release_cache();
  tracker_.set_state(measure_state(state_, device_.where()));
}

int64_t Replica::snapshot_bytes() {
  if (!config_.checkpoint.background) return 0;
  return Snapshot::bytes_for(state_.parts(), Savers(state_.parts(), context_.layout.ranks),
                             group_.rank());
}

bool Replica::host_has_room_for_snapshots() {
  const int savers = Savers(state_.parts(), context_.layout.ranks).count();
  return host_has_room_for(snapshot_bytes() * std::min(savers, context_.env.local_world_size) +
                           largest_chunk_bytes(state_.model.tensors()));
}

void Replica::allocate_snapshot(bool host_has_room) {
  StateBytes state = measure_state(state_, device_.where());
  state.snapshot = snapshot_bytes();
  state.snapshot_on_device = !device_.has_own_memory();
  if (state.snapshot == 0) return;
  // On the CPU it must leave room for restoring. Whether it leaves room for a step, a step shows.
  const int64_t needed = state.snapshot + largest_chunk_bytes(state_.model.tensors());
  try {
    TORCH_CHECK_WITH(OutOfMemoryError, host_has_room, "no room");
    static_cast<void>(at::empty({needed}, at::kByte));
    device_.release_cache();
    snapshot_.emplace(state_.parts(), Savers(state_.parts(), context_.layout.ranks), group_.rank(),
                      device_, config_.checkpoint.pinned);
    tracker_.set_state(state);
  } catch (const c10::OutOfMemoryError&) {
    free_snapshot();
  }
}

void Replica::free_snapshot() {
  snapshot_.reset();
  tracker_.set_state(measure_state(state_, device_.where()));
  log::write(
      group_.is_leader() ? log::Level::kWarning : log::Level::kNodeWarning,
      cat("training will wait for each save, because a snapshot of ",
          format_bytes(snapshot_bytes()),
          " does not fit in memory; checkpoint.background=false does the same without trying"));
}

void Replica::allocate_loaders(int64_t micro_batch) {
  train_step_.allocate_loader(micro_batch);
  if (validator_) validator_->allocate_loader(micro_batch);
}

MemoryEstimator Replica::make_estimator() {
  train_step_.free_loader();
  Workload workload;
  workload.source = blank_source_.get();
  workload.val_source = blank_val_source_.get();
  workload.train = [this](const Batch& batch) { train_step_.dry_run(batch); };
  workload.record_graph = [this](int64_t size) { train_step_.prepare_graph(size); };
  workload.drop_graphs = [this] { train_step_.drop_graphs(); };
  workload.global_batch = config_.train.global_batch;
  workload.autotunes = device_.has_own_memory() && !config_.train.deterministic;
  if (validator_) {
    Validator& validator = *validator_;
    validator.free_loader();
    workload.validate = [this, &validator](const Batch& batch) {
      validator.eval_step(state_.model, batch);
    };
    workload.val_batch_for = [&validator](int64_t micro_batch) {
      return validator.batch_size_for(micro_batch);
    };
  }
  workload.prefetch = loader_options(config_, 1, cores_).prefetch;
  workload.state = measure_state(state_, device_.where());
  workload.transfer_bytes =
      device_.has_own_memory() ? 0 : largest_chunk_bytes(state_.model.tensors());
  device_.release_cache();
  return {std::move(workload), device_, tracker_};
}

}  // namespace cairn
