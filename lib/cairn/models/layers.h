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

/// The arguments of a square convolution.
struct ConvShape {
  int64_t in = 0;
  int64_t out = 0;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t groups = 1;
  bool bias = false;
};

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): torch::nn finds `forward` by name

/// A convolution that is padded to keep the size at stride 1. It has He's initialisation by
/// fan-out, as in timm.
class ConvImpl : public torch::nn::Conv2dImpl {
 public:
  explicit ConvImpl(const ConvShape& shape);
  at::Tensor forward(const at::Tensor& input);
};
TORCH_MODULE(Conv);

/// Returns a new convolution, for `register_module`.
inline Conv make_conv(const ConvShape& shape) {
  return std::make_shared<ConvImpl>(shape);
}

/// PyTorch's `BatchNorm2d` with fused kernels. If a batch is too small to normalise, its error
/// names the settings to change.
class BatchNormImpl : public torch::nn::BatchNorm2dImpl {
 public:
  explicit BatchNormImpl(int64_t channels);
  /// A network must list the statistics of such a layer in `ModuleTraits::decays`.
  BatchNormImpl(int64_t channels, double momentum, double eps);
  at::Tensor forward(const at::Tensor& input) { return then(Activation::kNone, input); }

  /// Returns `activation(forward(input) + residual)`, in fewer passes over memory. The residual may
  /// be undefined.
  at::Tensor then(Activation activation, const at::Tensor& input, const at::Tensor& residual = {});

  /// Returns what `then` does, for the last layer of a residual block. In training, each sample
  /// skips the normalised branch with the probability `drop_chance`.
  at::Tensor end_block(Activation activation, const at::Tensor& input, const at::Tensor& residual,
                       double drop_chance);

 private:
  double momentum_;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)
TORCH_MODULE(BatchNorm);

/// Applies stochastic depth. In training it zeroes each sample's branch with that probability, and
/// scales up the other samples. Otherwise it returns the branch.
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
