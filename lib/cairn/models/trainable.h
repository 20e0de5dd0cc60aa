#pragma once

#include <c10/core/GradMode.h>

#include <functional>
#include <string>
#include <vector>

#include "cairn/device/tensors.h"
#include "cairn/models/module_traits.h"

namespace cairn {

using Tensors = std::vector<at::Tensor>;

/// The functions that a model may have. Each takes tensors and returns tensors.
enum class Function : uint8_t {
  /// From the inputs to the outputs, with the main one first.
  kForward,
  /// From an autoencoder's inputs to its latents. Without it, `cairn predict` reconstructs.
  kEncode,
  /// From those inputs of a job that are no labels to its outputs for each sample.
  kPredict,
  /// From the outputs and then the targets to their mean loss in fp32. It replaces the loss of a
  /// classifier or an autoencoder.
  kLoss,
};

/// What Cairn trains: functions over named parameters and buffers. A model that is made of
/// `torch::nn` modules derives from `Network`, which implements this.
///
/// Cairn builds one instance for training and one for the EMA, on every rank, and calls them on the
/// training thread. All state that changes during training must be a parameter or a buffer, because
/// nothing else is saved. Random numbers must come from LibTorch's default generator, which Cairn
/// seeds for each micro-batch.
class Trainable {
 public:
  virtual ~Trainable() = default;

  /// Whether it has the function in its present mode.
  virtual bool has(Function function) const { return function == Function::kForward; }
  virtual Tensors run(Function function, const Tensors& inputs) = 0;

  virtual NamedTensors parameters_by_name() const = 0;
  virtual NamedTensors buffers_by_name() const = 0;
  /// `trains` says of each module's name whether it is to be in training mode.
  virtual void set_modes(const std::function<bool(const std::string&)>& trains) = 0;

  /// Returns the module that `model.head: auto` stands for. By default it is the module of the last
  /// parameter.
  virtual std::string head_module() const {
    const std::string last = parameters_by_name().back().name;
    return last.substr(0, last.rfind('.'));
  }

  /// Returns the names of parameters that get no weight decay, beyond biases and tensors of one
  /// dimension.
  virtual std::vector<std::string> no_weight_decay() const { return {}; }

  /// Whether its images go to a convolution and nowhere else, so that under mixed precision they
  /// may come already rounded.
  virtual bool begins_with_convolution() const { return false; }
  /// Returns the parameters that Cairn's own convolutions read, which one kernel can round.
  virtual Tensors convolution_weights() const { return {}; }

  virtual ModuleTraits module_traits() const { return {}; }

  /// Cairn calls it as `memory.activation_checkpointing` says, perhaps in the middle of a run.
  void set_activation_checkpointing(bool enabled) { recomputes_ = enabled; }

 protected:
  /// Whether blocks are now to be run again in the backward pass.
  bool recomputes() const { return recomputes_ && c10::GradMode::is_enabled(); }

 private:
  bool recomputes_ = false;
};

}  // namespace cairn
