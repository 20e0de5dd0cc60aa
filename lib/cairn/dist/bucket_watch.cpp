#include "cairn/dist/bucket_watch.h"

#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

namespace cairn {
namespace {

class GradientReadyHook final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientReadyHook(std::function<void()> call) : call_(std::move(call)) {}
  void operator()(const at::Tensor& /*parameter*/) override { call_(); }

 private:
  std::function<void()> call_;
};

}  // namespace

BucketWatch::BucketWatch(const GradientBuckets& gradients, std::function<void(size_t)> on_full,
                         std::function<void()> on_half)
    : buckets_(gradients.buckets()), on_full_(std::move(on_full)), on_half_(std::move(on_half)) {
  for (size_t index = 0; index < buckets_.size(); ++index) {
    for (const at::Tensor& parameter : buckets_[index].parameters) {
      torch::autograd::impl::set_post_acc_grad_hooks(
          parameter, std::make_unique<GradientReadyHook>([this, index] { mark_ready(index); }));
    }
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): it throws only for an undefined tensor
BucketWatch::~BucketWatch() {
  for (const auto& bucket : buckets_) {
    for (const at::Tensor& parameter : bucket.parameters) {
      torch::autograd::impl::set_post_acc_grad_hooks(parameter, nullptr);
    }
  }
}

void BucketWatch::arm() {
  const std::scoped_lock lock(mutex_);
  for (const auto& bucket : buckets_) awaited_.push_back(bucket.live_count());
}

void BucketWatch::flush(bool failed) {
  const std::scoped_lock lock(mutex_);
  awaited_.clear();
  while (next_ < buckets_.size()) {
    if (failed) buckets_[next_].flat.zero_();
    hand_on_next();
  }
  next_ = 0;
}

void BucketWatch::mark_ready(size_t bucket) {
  const std::scoped_lock lock(mutex_);
  if (awaited_.empty()) return;
  TORCH_CHECK(awaited_[bucket] > 0, "a gradient changed after its sum had started");
  --awaited_[bucket];
  while (next_ < buckets_.size() && awaited_[next_] == 0) hand_on_next();
  if (next_ < buckets_.size() && 2 * awaited_[next_] <= buckets_[next_].parameters.size()) {
    on_half_();
  }
}

void BucketWatch::hand_on_next() {
  const size_t bucket = next_++;
  if (buckets_[bucket].live_count() > 0) on_full_(bucket);
}

}  // namespace cairn
