#pragma once

#include <vector>

#include "cairn/dist/gradient_buckets.h"
#include "cairn/dist/process_group.h"

namespace cairn {

/// In a sharded state, gives every rank the trained weights as their owners have them. They travel
/// in the gradients' buckets, which are idle between two steps, so that takes no memory.
class WeightExchange {
 public:
  /// The table's rows have their owners. The group must outlive it.
  WeightExchange(const ParameterTable& table, const GradientBuckets& gradients,
                 ProcessGroup& group);

  /// It overwrites the gradients. All ranks call it.
  void share() const;

  /// Returns a sum of the bits of each weight, on the device. The next call overwrites it. Sharing
  /// hides a difference between the ranks' weights, so they must compare these before it.
  const at::Tensor& checksums() const;

 private:
  /// One owner's weights in one bucket.
  struct Message {
    int owner = 0;
    at::Tensor flat;
    std::vector<at::Tensor> weights;
    std::vector<at::Tensor> places;  ///< In `flat`.
  };

  ProcessGroup& group_;
  std::vector<Message> messages_;
  at::Tensor checksums_;
};

}  // namespace cairn
