#include "cairn/train/memory_plan.h"

#include <algorithm>

#include "cairn/models/architectures.h"
#include "cairn/train/batch_size_finder.h"
#include "cairn/train/replica.h"

namespace cairn {
namespace {

constexpr int64_t kMaxMicroBatch = 10'000'000;

/// Rounded up, and spelled as `memory.limit` takes it.
std::string as_limit(int64_t bytes) {
  constexpr int64_t kMiB = int64_t{1} << 20;
  return cat(divide_up(bytes + bytes / 100, kMiB), "MiB");
}

std::string nothing_fits(const MemoryPlan& plan) {
  return cat("No micro-batch fits; the smallest needs ", format_bytes(plan.smallest_need), ".");
}

/// A rank keeps one of its share where there is room for it beside the chosen micro-batch.
void add_snapshot(MemoryPlan& plan, int64_t bytes, const Device& device, int64_t room) {
  const int64_t on_device = device.has_own_memory() ? 0 : bytes;
  plan.snapshot = bytes;
  plan.background = bytes > 0 && host_has_room_for(bytes + plan.shard_buffers + plan.workers) &&
                    plan.peak + on_device <= room;
  if (!plan.background) return;
  plan.peak += on_device;
  for (PhaseMemory& phase : plan.phases) {
    phase.peak += on_device;
    phase.state.snapshot = bytes;
    phase.state.snapshot_on_device = on_device > 0;
  }
}

MemoryPlan plan_as_set(const Config& config, ProcessGroup& group, const RankContext& context,
                       const Splits& data, bool chooses) {
  Device& device = *context.device;
  device.release_cache();
  const int64_t free = free_share_of(device, /*sharers=*/1);
  device.set_limit(free);
  MemoryTracker tracker(device);
  Replica replica(config, group, context, data, tracker);
  if (replica.has_room_for_whole_state()) replica.make_whole();
  MemoryEstimator estimator = replica.make_estimator();
  const int64_t room = context.planning_room();
  estimator.explore(kMaxMicroBatch, std::min(room, free), /*until_clear=*/false);
  TORCH_CHECK_WITH(OutOfMemoryError, estimator.smallest(),
                   "not even the smallest micro-batch fits in the ", format_bytes(free),
                   " that are free");
  if (estimator.peak(2) > room) estimator.dry_run(3);  // A second size to extrapolate from.

  MemoryPlan plan;
  plan.is_sharded = replica.state().is_sharded();
  const int64_t smallest = estimator.smallest().value();
  const int64_t least = chooses ? least_micro_batch(config, replica.state().model) : 1;
  const int64_t wanted = std::max(context.layout.micro_batch, least);
  if (wanted < smallest) estimator.dry_run(wanted);
  // Where the limit is more than this device has, what lies between cannot be run here.
  const bool can_confirm =
      room <= free || (estimator.peak(wanted) <= free && estimator.confirm(wanted));
  if (room > free) estimator.forget_failures();
  const int64_t fitting = can_confirm ? estimator.largest_confirmed(room, wanted)
                                      : estimator.largest_within(room, wanted);
  plan.largest_micro_batch =
      fitting < wanted ? fitting : std::max(wanted, estimator.largest_within(room, kMaxMicroBatch));
  if (fitting == 0) estimator.confirm(smallest);
  plan.smallest_need = estimator.peak(smallest);
  const int64_t size = chooses ? std::min(wanted, std::max({fitting, smallest, least})) : wanted;
  plan.micro_batch = BatchPlan(config.train.global_batch, size).largest();
  const bool has_failed =
      estimator.peak(plan.micro_batch) <= free && !estimator.confirm(plan.micro_batch);
  plan.had_dry_run = estimator.is_confirmed(plan.micro_batch);
  plan.phases = estimator.phases(plan.micro_batch);
  plan.peak = estimator.peak(plan.micro_batch);
  plan.limit = context.memory_limit;
  plan.is_lower_bound = device.has_fallen_back(plan.micro_batch);
  plan.fits = plan.peak <= room && ((!has_failed && !plan.is_lower_bound) || room > free);
  plan.shard_buffers = shard_buffer_bytes(config, data);
  plan.workers = worker_bytes(data, loader_options(config, 1, context.env.core_share()).workers,
                              plan.micro_batch);
  plan.has_room_for_workers =
      plan.workers == 0 ||
      host_has_room_for(context.env.local_world_size *
                            (plan.workers + (device.has_own_memory() ? 0 : plan.peak)) -
                        worker_bytes(data, 1, 0));
  add_snapshot(plan, replica.snapshot_bytes(), device, room);
  return plan;
}

/// The remedies that need no plan of their own.
std::string further_remedies(const MemoryPlan& plan, const RankContext& context) {
  return cat(plan.is_lower_bound
                 ? "\n  a higher memory.limit, which `cairn plan` gives"
                 : cat("\n  --set memory.limit=", as_limit(context.limit_with_room_for(plan.peak)),
                       ", where that much is free"),
             "\nA lower train.precision or data.image_size, or ema.on_host on a GPU, also saves "
             "memory.",
             context.layout.ranks > 1 && !plan.is_sharded
                 ? ""
                 : " So do more ranks, which can share the state (memory.shard_state).");
}

/// Returns the `--set` words that give a micro-batch of `largest`, where one of `failed` was too
/// much.
std::string with_micro_batch(const std::string& settings, int64_t largest, int64_t failed,
                             bool is_under_way) {
  if (largest >= failed) return settings;
  return cat(settings, settings.empty() ? "" : " ", "--set train.micro_batch=", largest,
             is_under_way ? " --allow-changes" : "");
}

std::string settings_that_fit(Config config, ProcessGroup& group, const RankContext& context,
                              const Splits& data, bool is_under_way) {
  const int64_t failed = context.layout.micro_batch;
  const auto plan_for = [&](const Config& variant) {
    return plan_as_set(variant, group, context, data, /*chooses=*/false);
  };
  const MemoryPlan plan = plan_for(config);
  if (plan.fits) {
    return cat("The plan for these settings is ", format_bytes(plan.peak),
               ", so other processes may have taken the memory; `cairn doctor` names them.",
               is_under_way && !config.train.micro_batch
                   ? " With --allow-changes, the run goes on with smaller micro-batches."
                   : "");
  }
  std::string text = plan.largest_micro_batch > 0
                         ? cat("These settings need ", plan.is_lower_bound ? "more than " : "",
                               format_bytes(plan.peak), ".")
                         : nothing_fits(plan);
  text += " Each of these would fit:";
  const auto offer = [&](const std::string& settings, int64_t largest) {
    if (largest > 0) text += "\n  " + with_micro_batch(settings, largest, failed, is_under_way);
  };
  offer("", plan.largest_micro_batch);
  if (config.train.val_batch) {
    Config variant = config;
    variant.train.val_batch.reset();
    offer("--set train.val_batch=auto", plan_for(variant).largest_micro_batch);
  }
  if (context.layout.ranks > 1 && !plan.is_sharded) {
    Config variant = config;
    variant.memory.shard_state = true;
    if (may_recompute(config)) variant.memory.activation_checkpointing = true;
    const int64_t largest = plan_for(variant).largest_micro_batch;
    if (largest > plan.largest_micro_batch) offer("--set memory.shard_state=true", largest);
  }
  if (config.memory.activation_checkpointing != true && !config.train.cuda_graphs &&
      find_architecture(config).can_recompute) {
    config.memory.activation_checkpointing = true;
    const int64_t largest = plan_for(config).largest_micro_batch;
    if (largest > plan.largest_micro_batch) {
      offer("--set memory.activation_checkpointing=true", largest);
    }
  }
  return text + further_remedies(plan, context);
}

}  // namespace

Json MemoryPlan::to_json() const {
  Json rows = Json::array();
  for (const PhaseMemory& phase : phases) rows.push_back(phase.to_json());
  return {{"peak_bytes", peak},
          {"limit_bytes", limit},
          {"fits", fits && has_room_for_workers},
          {"micro_batch", micro_batch},
          {"activation_checkpointing", recomputes},
          {"shard_state", is_sharded},
          {"rehearsed", had_dry_run},
          {"largest_micro_batch", largest_micro_batch},
          {"snapshot_bytes", snapshot},
          {"shard_buffer_bytes", shard_buffers},
          {"worker_bytes", workers},
          {"background_saves", background},
          {"phases", rows}};
}

std::string MemoryPlan::to_text() const {
  return cat(
      memory_table(phases), "\n\nWith micro-batches of ", micro_batch,
      recomputes ? " and activation checkpointing" : "", is_sharded ? " and a sharded state" : "",
      ", a rank peaks at ", is_lower_bound ? "more than " : "", format_bytes(peak), ", which ",
      fits ? "fits" : "does not fit", " in ", format_bytes(limit),
      had_dry_run ? "; steps of that size were run.\n" : ".\n",
      largest_micro_batch > 0
          ? cat("The largest micro-batch that fits is ", largest_micro_batch, ".")
          : nothing_fits(*this),
      shard_buffers == 0
          ? ""
          : cat("\nThe shards take up to ", format_bytes(shard_buffers),
                " of each rank's host memory beside that, which data.shuffle_window sets."),
      workers == 0 ? ""
                   : cat("\nThe workers for Python take about ", format_bytes(workers),
                         " of each rank's host memory beside that, which ",
                         has_room_for_workers ? "fits." : "does not fit; lower data.workers."),
      snapshot == 0 ? ""
                    : cat("\nThe snapshot for background saves, ", format_bytes(snapshot),
                          " of host memory on the fullest rank, ",
                          background ? "fits." : "does not fit, so training waits for each save."));
}

MemoryPlan plan_memory(const Config& config, ProcessGroup& group, const RankContext& context,
                       const Splits& data, bool chooses) {
  MemoryPlan plain = plan_as_set(config, group, context, data, chooses);
  if (plain.fits) return plain;
  // The remedies add up, in the order in which a run takes them.
  Config variant = config;
  const auto plan_variant = [&] {
    MemoryPlan leaner = plan_as_set(variant, group, context, data, chooses);
    leaner.recomputes = may_recompute(config);
    return leaner;
  };
  if (may_recompute(config)) {
    variant.memory.activation_checkpointing = true;
    if (MemoryPlan leaner = plan_variant(); leaner.fits) return leaner;
  }
  if (may_shard(config, context.layout.ranks) && !plain.is_sharded) {
    variant.memory.shard_state = true;
    if (MemoryPlan leaner = plan_variant(); leaner.fits) return leaner;
  }
  return plain;
}

void explain_out_of_memory(const SharedOutOfMemory& oom, const Config& config, ProcessGroup& group,
                           const RankContext& context, const Splits& data, MemoryTracker& tracker,
                           bool is_under_way) {
  group.all_or_none([&] {
    if (oom.rank() != group.rank()) return;
    const PhaseMemory reached = tracker.current();
    std::string advice;
    try {
      advice = settings_that_fit(config, group, context, data, is_under_way);
    } catch (const c10::OutOfMemoryError&) {
      advice =
          "What is free here cannot hold the model and its smallest micro-batch; `cairn doctor` "
          "shows what is taken.";
    }
    fail("out of memory in phase ", phase_name(reached.phase), ", with a limit of ",
         format_bytes(context.memory_limit), ": ", oom.detail(), "\n", memory_table({reached}),
         "\n", advice);
  });
  throw SharedOutOfMemory(oom);
}

}  // namespace cairn
