#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/container/sequential.h>

#include "cairn/device/tensors.h"
#include "cairn/models/module_traits.h"
#include "cairn/models/recompute.h"

namespace cairn {

/// The base class of a model. The names of its submodules make the tensor names in a checkpoint.
///
/// Cairn builds one instance for training and one for the EMA, on every rank, and calls them on the
/// training thread. All state that changes during training must be a registered parameter or
/// buffer, because nothing else is saved. Random numbers must come from LibTorch's default
/// generator, which Cairn seeds for each micro-batch.
class Network : public torch::nn::Module {
 public:
  /// Returns the output for normalised images of the shape N x 3 x H x W. A classifier returns N x
  /// classes scores.
  virtual at::Tensor forward(const at::Tensor& images) = 0;

  /// Returns an autoencoder's latents, with one row for each image.
  virtual at::Tensor encode(const at::Tensor& images);
  /// Without latents, `cairn predict` gives an autoencoder's reconstruction.
  virtual bool has_latents() const { return true; }

  /// Whether it has a loss in its present mode, which then replaces that of a classifier or an
  /// autoencoder.
  virtual bool has_own_loss() const { return false; }
  /// Returns what `own_loss` takes. The first is what `forward` returns.
  virtual std::vector<at::Tensor> all_outputs(const at::Tensor& images) {
    return {forward(images)};
  }
  /// Returns the mean loss of a batch as an fp32 scalar. The targets are the labels or the frames.
  virtual at::Tensor own_loss(const std::vector<at::Tensor>& outputs, const at::Tensor& targets);

  /// Returns the module that `model.head: auto` stands for. By default it is the module of the last
  /// parameter.
  virtual std::string head_module() const;

  /// Returns the names of parameters that get no weight decay, beyond biases and tensors of one
  /// dimension.
  virtual std::vector<std::string> no_weight_decay() const { return {}; }

  /// Whether its images go to a convolution and nowhere else, so that under mixed precision they
  /// may come already rounded.
  virtual bool begins_with_convolution() const { return false; }

  // Only a network that is not made of `torch::nn` modules needs to override these four.
  virtual NamedTensors parameters_by_name() const;
  virtual NamedTensors buffers_by_name() const;
  virtual ModuleTraits module_traits() const { return {}; }
  /// `trains` says of each module's name whether it is to be in training mode.
  virtual void set_modes(const std::function<bool(const std::string&)>& trains);

  /// Cairn calls it with the value of `memory.activation_checkpointing`.
  void set_activation_checkpointing(bool enabled) { recomputes_ = enabled; }

 protected:
  /// Whether blocks are now to be run again in the backward pass.
  bool recomputes() const { return recomputes_ && c10::GradMode::is_enabled(); }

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

 private:
  bool recomputes_ = false;
};

}  // namespace cairn
