#pragma once

#include <vector>

#include "cairn/dist/parameter_table.h"

namespace cairn {

/// The gradients of the trainable parameters, as views of fixed flat buckets.
///
/// Backward accumulates straight into the buckets.
class GradientBuckets {
 public:
  struct Bucket {
    at::Tensor flat;
    std::vector<at::Tensor> parameters;

    /// The parameters that are not frozen. A bucket with none is all zeros, and is not summed.
    size_t live_count() const;
  };

  /// Sets each parameter's `grad`, with the parameter's own strides. Each bucket can be cut into
  /// that many equal slices.
  explicit GradientBuckets(const ParameterTable& table, int64_t slices = 1);

  /// In the order in which backward fills them.
  const std::vector<Bucket>& buckets() const { return buckets_; }

  void zero();
  void multiply(double factor);

  /// The Euclidean norm, on the device. It is finite only if every element is.
  at::Tensor norm() const;

 private:
  std::vector<Bucket> buckets_;
  std::vector<at::Tensor> gradients_;
};

}  // namespace cairn
