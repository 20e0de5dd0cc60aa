#pragma once

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>

namespace cairn {

struct ConvShape {
  int64_t in = 0;
  int64_t out = 0;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t groups = 1;
  bool bias = false;
};

/// Padded to keep the size at stride 1, with He's initialisation by fan-out, as in timm.
torch::nn::Conv2d make_conv(const ConvShape& shape);

/// PyTorch's layer, with an error that names the settings when a batch is too small to normalise.
class BatchNormImpl : public torch::nn::BatchNorm2dImpl {
 public:
  explicit BatchNormImpl(int64_t channels);
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): torch::nn finds it by name
  at::Tensor forward(const at::Tensor& input);
};
TORCH_MODULE(BatchNorm);

/// Stochastic depth: in training, zeroes each sample's branch with that chance, and scales up the
/// rest.
at::Tensor drop_path(const at::Tensor& branch, double chance, bool training);

/// The mean over height and width, as N x C x 1 x 1.
at::Tensor global_average(const at::Tensor& features);

/// A `Sequential` that can stand inside another.
class ChainImpl : public torch::nn::SequentialImpl {
 public:
  at::Tensor forward(const at::Tensor& input) { return SequentialImpl::forward(input); }
};
TORCH_MODULE(Chain);

}  // namespace cairn
