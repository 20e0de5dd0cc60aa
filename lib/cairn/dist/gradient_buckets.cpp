#include "cairn/dist/gradient_buckets.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <ranges>

namespace cairn {

GradientBuckets::GradientBuckets(const ParameterTable& table, int64_t slices) {
  for (const Parameter& row : std::views::reverse(table)) {
    if (!row.is_trained()) continue;
    buckets_.resize(std::max(buckets_.size(), row.bucket + 1));
    buckets_[row.bucket].parameters.push_back(row.tensor);
  }
  for (Bucket& bucket : buckets_) {
    const FlatTensors flat(bucket.parameters, slices);
    bucket.flat = flat.all;
    for (size_t i = 0; i < flat.views.size(); ++i) {
      bucket.parameters[i].mutable_grad() = flat.views[i];
      gradients_.push_back(flat_view(flat.views[i]));
    }
  }
}

size_t GradientBuckets::Bucket::live_count() const {
  return static_cast<size_t>(std::ranges::count_if(parameters, &at::Tensor::requires_grad));
}

void GradientBuckets::zero() {
  for (const Bucket& bucket : buckets_) bucket.flat.zero_();
}

void GradientBuckets::multiply(double factor) {
  for (const Bucket& bucket : buckets_) bucket.flat.mul_(factor);
}

at::Tensor GradientBuckets::norm() const {
  // By parameter and not by bucket, so that the bucket size does not change its rounding.
  return at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients_)));
}

}  // namespace cairn
