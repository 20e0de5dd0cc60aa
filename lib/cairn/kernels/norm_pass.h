#pragma once

#include <ATen/core/Tensor.h>

namespace cairn::kernels {

// The tensors of `add_and_normalise`, for the CPU's loops and the GPU's kernels. All are
// contiguous.

struct NormForward {
  at::Tensor stream;
  at::Tensor branch;  ///< It may be undefined, and `sum` is then the stream.
  at::Tensor weight;
  at::Tensor bias;
  float eps = 0;
  // These are written.
  at::Tensor sum;
  at::Tensor moments;  ///< Each token's mean, and one over its deviation.
  at::Tensor output;
};

struct NormBackward {
  at::Tensor sum;
  at::Tensor moments;
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor sum_gradient;  ///< It may be undefined.
  // These are written, unless they are undefined.
  at::Tensor stream_gradient;
  at::Tensor branch_gradient;
  at::Tensor weight_gradient;
  at::Tensor bias_gradient;
};

}  // namespace cairn::kernels
