#include "cairn/dist/bucket_watch.h"
#include "cairn/dist/gradient_sync.h"

namespace cairn {
namespace {

class BucketedSync final : public GradientSync {
 public:
  BucketedSync(GradientBuckets& gradients, AllReduceAsync all_reduce_async, at::Tensor totals)
      : gradients_(gradients),
        start_sum_(std::move(all_reduce_async)),
        totals_(std::move(totals)),
        watch_(gradients, [this](size_t bucket) {
          started_.push_back(start_sum_(gradients_.buckets()[bucket].flat));
        }) {}

  void begin_step(int64_t /*rounds*/) override { gradients_.zero(); }

  void before_backward(bool is_last) override {
    if (is_last) watch_.arm();
  }

  void finish_step(bool failed) override {
    watch_.flush(failed);
    if (totals_.defined()) started_.push_back(start_sum_(totals_));
    for (const Completion& complete : std::exchange(started_, {})) complete();
  }

 private:
  GradientBuckets& gradients_;
  AllReduceAsync start_sum_;
  at::Tensor totals_;
  std::vector<Completion> started_;
  BucketWatch watch_;
};

}  // namespace

std::unique_ptr<GradientSync> attach_bucketed_sync(GradientBuckets& gradients,
                                                   AllReduceAsync all_reduce_async,
                                                   const at::Tensor& totals) {
  return std::make_unique<BucketedSync>(gradients, std::move(all_reduce_async), totals);
}

}  // namespace cairn
