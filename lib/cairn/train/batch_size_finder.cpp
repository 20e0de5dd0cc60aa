#include "cairn/train/batch_size_finder.h"

#include <algorithm>

#include "cairn/core/log.h"

namespace cairn {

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

void BatchSizeFinder::allocate(int64_t micro_batch) {
  context_.layout.micro_batch = BatchPlan(config_.train.global_batch, micro_batch).largest();
  try {
    group_.all_or_none([this] { replica_.allocate_loaders(context_.layout.micro_batch); });
  } catch (const SharedOutOfMemory& oom) {
    shrink(oom);
  }
}

void BatchSizeFinder::choose(bool is_fresh) {
  int64_t size = context_.layout.micro_batch;
  if (is_fresh && micro_batch_follows_memory(config_) && size > 1) {
    size = min_over_ranks([&] {
      const int64_t largest = largest_that_fits(size);
      TORCH_CHECK_WITH(OutOfMemoryError, largest > 0, "no micro-batch fits");
      return largest;
    });
  } else if (is_fresh && config_.train.freeze_epochs > 0) {
    // Better now than when the backbone begins to train.
    group_.all_or_none([&] {
      MemoryEstimator estimator = replica_.make_estimator();
      TORCH_CHECK_WITH(OutOfMemoryError,
                       estimator.dry_run(size) && estimator.peak(size) <= context_.memory_limit,
                       "a step does not fit, counting the epochs after train.freeze_epochs");
    });
  }
  allocate(size);
}

void BatchSizeFinder::shrink(const SharedOutOfMemory& oom) {
  const int64_t failed = context_.layout.micro_batch;
  if (!micro_batch_follows_memory(config_) || failed == 1) throw SharedOutOfMemory(oom);
  const int64_t size = min_over_ranks([&] {
    if (!oom.is_here()) return failed - 1;
    // If the estimator sees nothing wrong, memory went to something that it cannot see.
    const int64_t foreseen = largest_that_fits(failed);
    return foreseen < failed ? foreseen : failed * 3 / 4;
  });
  if (size == 0) throw SharedOutOfMemory(oom);
  log::warn(oom.what(), "; going on with micro-batches of up to ",
            BatchPlan(config_.train.global_batch, size).largest(), " in place of ", failed,
            ", which changes BatchNorm's batches");
  allocate(size);
}

}  // namespace cairn
