#pragma once

#include <vector>

#include "cairn/dist/bucket_watch.h"
#include "cairn/dist/gradient_sync.h"

namespace cairn {

/// Adds the micro-batches' gradients one after the other, in the order of their indices, so the sum
/// has the bits that one process would get, whatever the number of ranks.
///
/// Micro-batches are dealt round robin, so a round's are consecutive and in rank order. Each rank
/// keeps the running sum of its own slice of every bucket. In each round, an all-to-all brings
/// it that slice from every rank, and it adds them in rank order. In the last, an all-gather
/// follows. The collectives only move numbers, so how they are carried out changes no bit.
///
/// A bucket's all-to-all starts as soon as the backward pass has filled it. Its slices are added
/// when the next bucket is half full, by which time they have usually arrived.
class OrderedSync final : public GradientSync {
 public:
  /// Allocates one bucket and 1/`ranks` of the gradients, however many micro-batches there are.
  /// `totals` is summed like a bucket. Each must have an equal slice for each of the `ranks`, which
  /// is the group's size except in a plan.
  OrderedSync(GradientBuckets& gradients, const at::Tensor& totals, ProcessGroup& group,
              int64_t ranks);

  void begin_step(int64_t rounds) override;
  void next_round() override { end_round(/*failed=*/false); }
  void before_backward(bool /*is_last*/) override { watch_.arm(); }
  void finish_step(bool failed) override { end_round(failed); }

 private:
  struct Part {
    at::Tensor flat;
    at::Tensor own;   ///< This rank's slice of it.
    at::Tensor sum;   ///< Of that slice, over the rounds so far.
    at::Tensor rows;  ///< Room for that slice from each rank, shared by all parts.
  };

  void send(const Part& part);
  /// Adds what the last `send` has brought, if that is still to do.
  void add_arrivals();
  void end_round(bool failed);

  GradientBuckets& gradients_;
  ProcessGroup& group_;
  std::vector<Part> parts_;  ///< The buckets, and then the totals.
  int64_t round_ = 0;
  int64_t rounds_ = 1;
  const Part* under_way_ = nullptr;
  Completion arrival_;
  std::vector<Completion> gathers_;
  BucketWatch watch_;
};

}  // namespace cairn
