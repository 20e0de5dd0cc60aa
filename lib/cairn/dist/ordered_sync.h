#pragma once

#include <vector>

#include "cairn/dist/gradient_sync.h"

namespace cairn {

/// Adds the micro-batches' gradients one after the other, in the order of their indices, so the sum
/// has the bits that one process would get, whatever the number of ranks.
///
/// Micro-batches are dealt round robin, so a round's are consecutive and in rank order. Each rank
/// keeps the running sum of its own slice of every bucket. After each round, an all-to-all brings
/// it that slice from every rank, and it adds them in rank order. After the last, the slices are
/// passed to all. The collectives only move numbers, so how they are carried out changes no bit.
class OrderedSync final : public GradientSync {
 public:
  /// Allocates one bucket and 1/`ranks` of the gradients, however many micro-batches there are.
  /// `totals` is summed like a bucket. `ranks` is the group's size, except in a plan.
  OrderedSync(GradientBuckets& gradients, const at::Tensor& totals, ProcessGroup& group,
              int64_t ranks);

  void begin_step() override;
  void next_round() override;
  void before_last_backward() override {}
  void finish_step(bool failed) override;

 private:
  struct Part {
    at::Tensor flat;
    std::vector<int64_t> slices;  ///< The length of each rank's.
    std::vector<int64_t> copies;  ///< That of this rank's, once for each rank.
    at::Tensor sum;               ///< Of this rank's slice.
    at::Tensor rows;              ///< Room for that slice from each rank, shared by all parts.
  };

  void add_round(const Part& part);

  GradientBuckets& gradients_;
  ProcessGroup& group_;
  std::vector<Part> parts_;
};

}  // namespace cairn
