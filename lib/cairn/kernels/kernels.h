#pragma once

#include <ATen/core/Tensor.h>

#include "cairn/kernels/avx2/loops.h"

// Faster forms of the layers that take most of a CPU's time. Each falls back on ATen where it does
// not apply: on a GPU, without AVX2, in fp16, or for channels that are not a multiple of 8. In fp32
// the forward results have ATen's bits. All sums have a fixed order for a given number of threads.
namespace cairn::kernels {

using Activation = avx2::Activation;

/// They are on unless this turns them off, for the whole process.
void set_enabled(bool enabled);

struct NormState {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum = 0;
  double eps = 0;
};

/// It may overwrite its input.
at::Tensor activate(const at::Tensor& input, Activation activation);

/// activation(batch_norm(input) + residual). The residual may be undefined.
at::Tensor batch_norm(const at::Tensor& input, const NormState& state, bool training,
                      Activation activation, const at::Tensor& residual);

/// Square, without a bias, and padded by half its kernel.
at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, int64_t stride,
                    int64_t groups);

/// The mean over height and width, as N x C x 1 x 1.
at::Tensor global_average(const at::Tensor& input);

/// The product with a gate of N x C x 1 x 1.
at::Tensor scale_channels(const at::Tensor& input, const at::Tensor& gate);

}  // namespace cairn::kernels
