#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

// The layers of transformers. Cairn's kernels compute them on a CPU with AVX2 in fp32, and some on
// a GPU. ATen does elsewhere. The order of all sums follows from the sizes and the number of
// threads.
namespace cairn::kernels {

/// Returns a linear layer's output, or with `gelu` the GELU of that. The bias may be undefined.
at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                  bool gelu = false);

/// A LayerNorm with a weight and a bias.
struct TokenNorm {
  at::Tensor weight;
  at::Tensor bias;
  double eps = 0;
  /// Whether only linear layers read its output, which may then come in the type of autocast.
  bool feeds_linear = false;
};

struct Normalised {
  at::Tensor sum;
  at::Tensor output;
};

/// Returns `stream + branch` and the LayerNorm of that. The branch may be undefined. The sum must
/// not be changed in place.
Normalised add_and_normalise(const at::Tensor& stream, const at::Tensor& branch,
                             const TokenNorm& norm);

/// Returns the scaled dot-product attention of tensors of N x heads x tokens x width, without a
/// mask or dropout. The scale defaults to one over the width's root.
at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     std::optional<double> scale = std::nullopt);

}  // namespace cairn::kernels
