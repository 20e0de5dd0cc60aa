#pragma once

#include <string>
#include <vector>

#include "cairn/checkpoint/state.h"
#include "cairn/config/config.h"

namespace cairn {

/// Updates parameters from their gradients, many tensors to a call. All of its state exists from
/// construction on, and is named PARAMETER.SLOT. Settings come from the config, never a checkpoint.
class Optimizer : public Stateful {
 public:
  void step(double lr);

  /// Fused kernels walk memory in order, and are silently wrong unless a parameter, its gradient
  /// and its state share strides. Throws if any do not.
  void check_strides() const;

  NamedTensors tensors() const override;
  Json scalars() const override { return {{"updates", updates_}}; }
  void restore_scalars(const Json& saved) override { saved.at("updates").get_to(updates_); }

 protected:
  /// A tensor of state for each parameter, named as PyTorch names it.
  struct Slot {
    std::string name;
    double initial_value = 0;
  };

  struct ParameterGroup {
    double weight_decay = 0;
    std::vector<std::string> names;
    std::vector<at::Tensor> parameters;
    std::vector<at::Tensor> gradients;
    std::vector<std::vector<at::Tensor>> slots;
  };

  /// Each trainable parameter must already have its `grad`.
  Optimizer(const NamedTensors& parameters, OptimizerConfig config, std::vector<Slot> slots);

  /// May overwrite the gradients. It must allocate no more than scalars: running out of memory
  /// half-way through an update cannot be undone.
  virtual void update(const ParameterGroup& group, double lr) = 0;

  const OptimizerConfig& config() const { return config_; }
  /// Including the one under way. Skipped steps do not count.
  int64_t updates() const { return updates_; }

 private:
  OptimizerConfig config_;
  std::vector<Slot> slots_;
  std::vector<ParameterGroup> groups_;
  int64_t updates_ = 0;
};

}  // namespace cairn
