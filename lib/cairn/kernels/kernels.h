#pragma once

#include <ATen/core/Tensor.h>

#include "cairn/kernels/activation.h"

// Faster forms of the layers that take the most time. Each falls back on ATen where it does not
// apply, as for channels that do not fill whole vectors, or on a CPU in fp16 or without AVX2. All
// sums have a fixed order, which on a CPU follows from the number of threads. There the forward
// results have ATen's bits in fp32, except for SiLU's.
namespace cairn::kernels {

/// The CPU's kernels are on unless this turns them off, for the whole process.
void set_enabled(bool enabled);

/// The GPU's kernels are off unless this turns them on, for the whole process.
void set_gpu_enabled(bool enabled);

/// Whether this build has GPU kernels for that device.
bool has_gpu_kernels(at::Device device);
/// Whether it has them, and they are on.
bool uses_gpu_kernels(at::Device device);

struct NormState {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum = 0;
  double eps = 0;
  at::Tensor batches{};  ///< If it is defined, training adds one to it.
};

/// Refuses a batch that BatchNorm cannot train on.
void require_several_values(const at::Tensor& input);

/// Returns the activation of the input, which it may overwrite.
at::Tensor activate(const at::Tensor& input, Activation activation);

/// Returns `activation(batch_norm(input) + residual)`. The residual may be undefined.
at::Tensor batch_norm(const at::Tensor& input, const NormState& state, bool training,
                      Activation activation, const at::Tensor& residual);

/// Returns a square convolution without a bias, padded by half its kernel.
at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, int64_t stride,
                    int64_t groups);

/// Returns such a convolution with a bias.
at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                    int64_t stride, int64_t groups);

/// Returns the mean over height and width, as N x C x 1 x 1.
at::Tensor global_average(const at::Tensor& input);

/// Returns the product of the input and a gate of N x C x 1 x 1.
at::Tensor scale_channels(const at::Tensor& input, const at::Tensor& gate);

}  // namespace cairn::kernels
