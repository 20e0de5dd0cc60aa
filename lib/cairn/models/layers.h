#pragma once

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>

#include "cairn/kernels/kernels.h"

namespace cairn {

using kernels::Activation;
using kernels::global_average;

struct ConvShape {
  int64_t in = 0;
  int64_t out = 0;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t groups = 1;
  bool bias = false;
};

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): torch::nn finds `forward` by name

/// Padded to keep the size at stride 1, with He's initialisation by fan-out, as in timm.
class ConvImpl : public torch::nn::Conv2dImpl {
 public:
  explicit ConvImpl(const ConvShape& shape);
  at::Tensor forward(const at::Tensor& input);
};
TORCH_MODULE(Conv);

inline Conv make_conv(const ConvShape& shape) {
  return std::make_shared<ConvImpl>(shape);
}

/// PyTorch's layer, with an error that names the settings when a batch is too small to normalise.
class BatchNormImpl : public torch::nn::BatchNorm2dImpl {
 public:
  explicit BatchNormImpl(int64_t channels);
  at::Tensor forward(const at::Tensor& input) { return then(Activation::kNone, input); }

  /// activation(forward(input) + residual), in fewer passes over memory.
  at::Tensor then(Activation activation, const at::Tensor& input, const at::Tensor& residual = {});

  /// The same for a residual block's last layer, whose branch `drop_path` drops with that chance.
  at::Tensor end_block(Activation activation, const at::Tensor& input, const at::Tensor& residual,
                       double drop_chance);
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)
TORCH_MODULE(BatchNorm);

/// Stochastic depth: in training, zeroes each sample's branch with that chance, and scales up the
/// rest.
at::Tensor drop_path(const at::Tensor& branch, double chance, bool training);

/// A `Sequential` that can stand inside another.
class ChainImpl : public torch::nn::SequentialImpl {
 public:
  at::Tensor forward(const at::Tensor& input) { return SequentialImpl::forward(input); }
};
TORCH_MODULE(Chain);

/// A convolution, BatchNorm and an activation.
class ConvNormImpl : public torch::nn::Module {
 public:
  ConvNormImpl(const ConvShape& shape, Activation activation, const std::string& norm_name = "bn")
      : conv_(register_module("conv", make_conv(shape))),
        norm_(register_module(norm_name, BatchNorm(shape.out))),
        activation_(activation) {}

  at::Tensor forward(const at::Tensor& input) { return norm_->then(activation_, conv_(input)); }

 private:
  Conv conv_;
  BatchNorm norm_;
  Activation activation_;
};
TORCH_MODULE(ConvNorm);

}  // namespace cairn
