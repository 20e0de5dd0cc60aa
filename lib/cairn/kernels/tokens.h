#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

// The layers of transformers. Cairn's kernels compute them on a CPU with AVX2 in fp32, and ATen
// does elsewhere. The order of all sums follows from the sizes and the number of threads.
namespace cairn::kernels {

/// Returns a linear layer's output, or with `gelu` the GELU of that. The bias may be undefined.
at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                  bool gelu = false);

/// Returns the scaled dot-product attention of tensors of N x heads x tokens x width, without a
/// mask or dropout. The scale defaults to one over the width's root.
at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     std::optional<double> scale = std::nullopt);

}  // namespace cairn::kernels
