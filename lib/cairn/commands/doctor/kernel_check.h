#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

// Compares Cairn's GPU kernels with ATen on a device that has them. These functions turn the
// kernels on and off for the whole process, and leave them off.
namespace cairn {

struct KernelCheck {
  bool agrees() const { return error <= 1; }

  std::string name;
  /// The largest difference from ATen's results in fp32, as a share of what rounding allows.
  double error = 0;
  std::string checksum;  ///< Of the bits of Cairn's results, unless runs were timed.
  /// For one run. They are 0 unless runs were timed.
  double seconds = 0;
  double aten_seconds = 0;
  int64_t bytes = 0;  ///< What Cairn's kernels read and write in one run.
};

/// Checks BatchNorm and the scaling of channels, forward and backward, on random features of shape
/// N x C x H x W. The kernels must take that shape and type.
std::vector<KernelCheck> check_layer_kernels(at::Device device, at::ScalarType type,
                                             at::IntArrayRef shape, int timed_runs = 0);

/// Checks the residual sum with LayerNorm, and GELU with its bias, forward and backward, on that
/// many random tokens. The width must be a multiple of 8.
std::vector<KernelCheck> check_token_kernels(at::Device device, at::ScalarType type, int64_t tokens,
                                             int64_t width, int timed_runs = 0);

/// Checks the mixing and normalising of that many random images with that side.
std::vector<KernelCheck> check_input_kernel(at::Device device, at::ScalarType type, int64_t count,
                                            int64_t side, int timed_runs = 0);

/// Checks the update under each optimizer, and the casts of weights, on a `smallnet` of that width.
std::vector<KernelCheck> check_weight_kernels(at::Device device, int64_t width, int timed_runs = 0);

}  // namespace cairn
