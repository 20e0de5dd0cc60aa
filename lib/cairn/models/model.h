#pragma once

#include <memory>
#include <optional>

#include "cairn/checkpoint/state.h"
#include "cairn/config/config.h"
#include "cairn/dist/parameter_table.h"
#include "cairn/kernels/weight_casts.h"
#include "cairn/models/trainable.h"

namespace cairn {

/// Whether a tensor's or a module's name is `module` or lies within it.
bool is_within_module(std::string_view name, std::string_view module);

/// Refuses `key`, which names `module`, if no parameter lies within that.
void require_module(const Config& config, const char* key, const std::string& module,
                    const NamedTensors& parameters);

/// A `Trainable` on its device, usually in the channels-last memory format. Only the training
/// thread may use it.
class Model final : public Stateful {
 public:
  /// Builds the network that `model.name` names, with that many outputs. The initial weights follow
  /// from `config.seed`, whatever the device.
  Model(const Config& config, int64_t classes, at::Device device);

  bool has(Function function) const { return network_->has(function); }
  Tensors run(Function function, const Tensors& inputs);
  /// Returns the main output for a single input.
  at::Tensor forward(const at::Tensor& input) { return run(Function::kForward, {input}).front(); }

  /// Returns the type in which `forward` would best be given its images, under this thread's
  /// autocast.
  at::ScalarType input_type() const;

  /// Switches between training mode and evaluation mode.
  void set_training(bool training);

  /// Freezes or unfreezes the backbone. A frozen backbone gets no gradients, and runs as it does in
  /// validation.
  void set_frozen(bool frozen);
  bool is_frozen() const { return frozen_; }

  /// Turns activation checkpointing on, which changes no bit.
  void recompute_activations() { network_->set_activation_checkpointing(true); }

  bool has_batch_norm() const;
  /// Says why no new run may train it. It is empty for a sound model.
  const std::string& flaw() const { return traits_.flaw; }

  /// Returns the name of the module that is not the backbone.
  const std::string& head() const { return head_; }

  /// Returns the part of the head that depends on the classes.
  const std::string& class_module() const {
    return traits_.class_module.empty() ? head_ : traits_.class_module;
  }

  /// Returns each tensor with its role and its place.
  const ParameterTable& table() const { return table_; }
  /// See `cairn::assign_owners`.
  void assign_owners(int rank, int64_t ranks) { cairn::assign_owners(table_, rank, ranks); }

  /// Returns the live parameters. You may change their values in place, but not replace them.
  const NamedTensors& parameters() const { return parameters_; }
  /// Returns the live buffers, under the same rule.
  const NamedTensors& buffers() const { return buffers_; }
  int64_t parameter_count() const;

  /// Returns the parameters, and then the buffers, but none that is frozen.
  NamedTensors tensors() const override;
  Owners owners() const override;
  NamedTensors frozen_tensors() const;
  /// Adds the other entries of the `state_dict`, and each other name of a tied tensor.
  NamedTensors for_file(NamedTensors tensors) const override;
  NamedTensors state_dict() const;
  /// Counts the frozen tensors if there are any, so that a checkpoint says that it lacks them.
  Json scalars() const override;

 private:
  NamedTensors place(NamedTensors tensors, at::Device device) const;
  void make_table();

  std::shared_ptr<Trainable> network_;
  ModuleTraits traits_;
  NamedTensors parameters_;
  NamedTensors buffers_;
  std::optional<kernels::WeightCasts> casts_;
  std::string head_;
  ParameterTable table_;
  bool frozen_ = false;
  std::optional<bool> training_;  ///< Nothing while the modules' modes are out of date.
};

}  // namespace cairn
