#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/container/sequential.h>

#include "cairn/models/recompute.h"
#include "cairn/models/trainable.h"

namespace cairn {

/// The base class of a model that is made of `torch::nn` modules. Their names make the tensor names
/// in a checkpoint. `Trainable` has the rules for state and random numbers.
// NOLINTNEXTLINE(misc-multiple-inheritance): it joins LibTorch's modules to Cairn's interface
class Network : public torch::nn::Module, public Trainable {
 public:
  /// Returns the output for normalised images of the shape N x 3 x H x W. A classifier returns N x
  /// classes scores.
  virtual at::Tensor forward(const at::Tensor& images) = 0;

  /// Returns an autoencoder's latents, or what a classifier gives its last layer, with one row for
  /// each image.
  virtual at::Tensor encode(const at::Tensor& images);

  /// These pass the first input to the two methods above. A model with several inputs or outputs,
  /// or with a loss of its own, overrides them.
  bool has(Function function) const override { return function != Function::kLoss; }
  Tensors run(Function function, const Tensors& inputs) override;

  NamedTensors parameters_by_name() const override;
  NamedTensors buffers_by_name() const override;
  void set_modes(const std::function<bool(const std::string&)>& trains) override;
  Tensors convolution_weights() const override;

 protected:
  /// Returns `block(input)`, and makes that call one unit of activation checkpointing. `block` must
  /// not overwrite its input.
  at::Tensor run_block(const BlockFunction& block, const at::Tensor& input) const {
    return recomputes() ? run_and_recompute(block, input) : block(input);
  }

  /// Runs the members of `blocks` in order, each as one unit of activation checkpointing.
  at::Tensor run_blocks(torch::nn::SequentialImpl& blocks, at::Tensor x) const {
    for (torch::nn::AnyModule& block : blocks) {
      x = run_block([&block](const at::Tensor& input) { return block.forward(input); }, x);
    }
    return x;
  }
};

}  // namespace cairn
