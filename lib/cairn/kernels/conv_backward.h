#pragma once

#include <ATen/core/Tensor.h>

namespace cairn::kernels {

/// The gradients of a square convolution that is padded by half its kernel. All three are
/// channels-last.
struct ConvBackward {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor gradient;
  int64_t stride = 1;
  /// If it is defined, the weight's gradient may be added to it, and is then returned undefined.
  at::Tensor weight_sink{};
};

/// The gradients of the input and the weight.
using ConvGradients = std::pair<at::Tensor, at::Tensor>;

/// For one group, in fp32: two matrix products for each tap, over the pixels at which it falls
/// inside the image. On small images, most taps fall on the padding and cost nothing.
ConvGradients gradients_by_tap(const ConvBackward& pass);

/// The two halves of that.
at::Tensor input_gradient_by_tap(const ConvBackward& pass);
at::Tensor weight_gradient_by_tap(const ConvBackward& pass);

/// The gradients of a 3x3 convolution at stride 1, by Winograd's method: 16 products for each 2x2
/// pixels, and not 36.
ConvGradients gradients_by_tile(const ConvBackward& pass);

}  // namespace cairn::kernels
