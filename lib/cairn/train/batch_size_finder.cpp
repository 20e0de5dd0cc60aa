#include "cairn/train/batch_size_finder.h"

#include <algorithm>

#include "cairn/core/log.h"
#include "cairn/models/architectures.h"

namespace cairn {

int64_t least_micro_batch(const Config& config, const Model& model) {
  constexpr int64_t kLeastForBatchNorm = 8;
  const int64_t global_batch = config.train.global_batch;
  if (!model.has_batch_norm()) return 1;
  return divide_up(global_batch, std::max<int64_t>(global_batch / kLeastForBatchNorm, 1));
}

bool may_recompute(const Config& config) {
  return !config.memory.activation_checkpointing.has_value() && !config.train.cuda_graphs &&
         find_architecture(config).can_recompute;
}

int64_t BatchSizeFinder::min_over_ranks(const std::function<int64_t()>& answer) {
  int64_t own = 0;
  group_.all_or_none([&] { own = answer(); });
  return group_.min(own);
}

int64_t BatchSizeFinder::largest_that_fits(int64_t most) {
  MemoryEstimator estimator = replica_.make_estimator();
  estimator.explore(most, context_.planning_room(), /*until_clear=*/true);
  return estimator.largest_confirmed(context_.planning_room(), most);
}

bool BatchSizeFinder::is_foreseen_to_fit(int64_t size, bool rehearses) {
  return min_over_ranks([&] {
           MemoryEstimator estimator = replica_.make_estimator();
           if (rehearses) {
             return estimator.dry_run(size) && estimator.peak(size) <= context_.memory_limit;
           }
           estimator.explore(size, context_.planning_room(), /*until_clear=*/true);
           return estimator.smallest() && estimator.peak(size) <= context_.planning_room();
         }) > 0;
}

bool BatchSizeFinder::start_recomputing() {
  if (!may_recompute(config_) || std::exchange(recomputes_, true)) return false;
  replica_.state().model.recompute_activations();
  log::info(
      "memory: it is short, so each block runs again in the backward pass, which changes no bit");
  return true;
}

bool BatchSizeFinder::can_shard() const {
  return may_shard(config_, group_.size()) && !replica_.state().is_sharded();
}

bool BatchSizeFinder::start_sharding(int64_t size) {
  if (!can_shard()) return false;
  const bool may_help = min_over_ranks([&] {
                          const int64_t room =
                              context_.memory_limit + replica_.bytes_of_other_shares();
                          MemoryEstimator estimator = replica_.make_estimator();
                          estimator.explore(size, context_.planning_room(), /*until_clear=*/true);
                          return !estimator.smallest() || estimator.peak(size) <= room;
                        }) > 0;
  if (may_help) shard_();
  return may_help;
}

bool BatchSizeFinder::make_room_by_sharding() {
  if (!start_sharding(context_.layout.micro_batch)) return false;
  allocate(context_.layout.micro_batch, /*may_shrink=*/false);
  return true;
}

void BatchSizeFinder::allocate(int64_t micro_batch, bool may_shrink) {
  context_.layout.micro_batch = BatchPlan(config_.train.global_batch, micro_batch).largest();
  try {
    group_.all_or_none([this] { replica_.allocate_loaders(context_.layout.micro_batch); });
  } catch (const SharedOutOfMemory& oom) {
    make_room(oom, may_shrink);
  }
}

int64_t BatchSizeFinder::choose_for_new_run() {
  const int64_t least = least_micro_batch(config_, replica_.state().model);
  const int64_t most = std::max(context_.layout.micro_batch, least);
  if (most == 1) return 1;
  int64_t own = 0;
  const auto largest = [&] { return own = largest_that_fits(most); };
  int64_t size = min_over_ranks(largest);
  if (size < least && start_recomputing()) size = min_over_ranks(largest);
  if (size < least && start_sharding(least)) size = min_over_ranks(largest);
  if (size < least) context_.layout.micro_batch = least;
  group_.all_or_none([&] {
    TORCH_CHECK_WITH(OutOfMemoryError, own > 0, "no micro-batch fits");
    TORCH_CHECK_WITH(OutOfMemoryError, own >= least, "micro-batches of ", least,
                     " do not fit, and BatchNorm learns badly from smaller ones");
  });
  return size;
}

void BatchSizeFinder::choose(bool is_fresh, bool may_shrink) {
  int64_t size = context_.layout.micro_batch;
  if (is_fresh && !config_.train.micro_batch) {
    size = choose_for_new_run();
  } else if (context_.device->has_own_memory()) {
    // A step that is short of memory could make cuDNN take other kernels, which it would then keep.
    const auto is_short = [&] { return !is_foreseen_to_fit(size, /*rehearses=*/false); };
    if ((may_recompute(config_) || can_shard()) && is_short() &&
        (!start_recomputing() || (can_shard() && is_short()))) {
      start_sharding(size);
    }
  }
  if (is_fresh && config_.train.micro_batch && config_.train.freeze_epochs > 0) {
    // Better now than when the backbone begins to train.
    const auto fits = [&] { return is_foreseen_to_fit(size, /*rehearses=*/true); };
    const bool does_fit =
        fits() || (start_recomputing() && fits()) || (start_sharding(size) && fits());
    group_.all_or_none([&] {
      TORCH_CHECK_WITH(OutOfMemoryError, does_fit,
                       "a step does not fit, counting the epochs after train.freeze_epochs");
    });
  }
  allocate(size, may_shrink);
}

void BatchSizeFinder::make_room(const SharedOutOfMemory& oom, bool may_shrink) {
  const int64_t failed = context_.layout.micro_batch;
  if (start_recomputing() || start_sharding(failed)) {
    allocate(failed, may_shrink);
    return;
  }
  const int64_t least = least_micro_batch(config_, replica_.state().model);
  if (!may_shrink || config_.train.micro_batch || failed <= least) throw SharedOutOfMemory(oom);
  const int64_t size = min_over_ranks([&] {
    if (!oom.is_here()) return failed - 1;
    // If the estimator sees nothing wrong, memory went to something that it cannot see.
    const int64_t foreseen = largest_that_fits(failed);
    return foreseen < failed ? foreseen : std::max(failed * 3 / 4, least);
  });
  if (size < least) throw SharedOutOfMemory(oom);
  log::warn(oom.what(), "; going on with micro-batches of up to ",
            BatchPlan(config_.train.global_batch, size).largest(), " in place of ", failed,
            ", which changes BatchNorm's batches");
  allocate(size, may_shrink);
}

}  // namespace cairn
