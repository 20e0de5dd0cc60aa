#pragma once

#include <ATen/core/Tensor.h>

namespace cairn::kernels {

/// Enlarges `coarse` to that size by the nearest pixel, puts the channels of `fine` after its own,
/// and returns the 3x3 convolution of both. `fine` may be undefined.
at::Tensor convolve_upsampled(const at::Tensor& coarse, at::IntArrayRef size,
                              const at::Tensor& fine, const at::Tensor& weight);

}  // namespace cairn::kernels
