#pragma once

#include <functional>
#include <memory>

#include "cairn/dist/gradient_buckets.h"
#include "cairn/dist/process_group.h"

namespace cairn {

/// Sums the gradients over the ranks in each optimizer step, and with them flat totals of whatever
/// else the step adds up.
///
/// A rank issues the same collectives in every step, whether it ran many micro-batches, had none,
/// or failed half-way through one. So a failure never leaves its peers waiting.
class GradientSync {
 public:
  virtual ~GradientSync() = default;

  /// Zeroes the gradients. In each of the step's rounds, a rank runs at most one micro-batch.
  virtual void begin_step(int64_t rounds) = 0;

  /// Between two rounds.
  virtual void next_round() {}

  /// Sums may start while the next backward pass runs. It may be this rank's last of the step.
  virtual void before_backward(bool is_last) = 0;

  /// Sums what has not been summed, and waits. A rank that `failed` sends zeros for gradients.
  virtual void finish_step(bool failed) = 0;
};

using AllReduceAsync = std::function<Completion(const at::Tensor&)>;

/// Starts each bucket's sum as soon as it and those before it are full. `gradients` must outlive
/// it.
std::unique_ptr<GradientSync> attach_bucketed_sync(GradientBuckets& gradients,
                                                   AllReduceAsync all_reduce_async,
                                                   const at::Tensor& totals = {});

}  // namespace cairn
