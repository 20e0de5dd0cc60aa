#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "cairn/dist/gradient_buckets.h"

namespace cairn {

/// Hands the buckets on in their order, each as soon as a backward pass has filled it and those
/// before it. On a GPU the calls come from autograd's thread, but never two at once.
class BucketWatch {
 public:
  /// `on_half` is called while at most half of the next bucket's gradients are still to come.
  /// `gradients` must outlive it.
  BucketWatch(
      const GradientBuckets& gradients, std::function<void(size_t bucket)> on_full,
      std::function<void()> on_half = [] {});
  BucketWatch(const BucketWatch&) = delete;
  BucketWatch& operator=(const BucketWatch&) = delete;
  ~BucketWatch();

  /// Watches the next backward pass.
  void arm();
  /// Hands on the buckets that are left, as zeros if the pass has `failed`, and stops watching.
  void flush(bool failed);

 private:
  void mark_ready(size_t bucket);
  void hand_on_next();

  const std::vector<GradientBuckets::Bucket>& buckets_;
  std::function<void(size_t)> on_full_;
  std::function<void()> on_half_;
  std::mutex mutex_;
  std::vector<size_t> awaited_;  ///< Gradients still to come, by bucket. Empty unless it is armed.
  size_t next_ = 0;
};

}  // namespace cairn
