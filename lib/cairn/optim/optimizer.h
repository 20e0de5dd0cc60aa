#pragma once

#include <string>
#include <vector>

#include "cairn/kernels/flat_update.h"
#include "cairn/models/model.h"

namespace cairn {

/// The keys of `optimizer` and those of the warmup that bear on it, with none left at `auto`.
struct OptimizerOptions {
  double weight_decay = 0;
  double momentum = 0;
  std::vector<double> betas;
  double eps = 0;
  double backbone_lr_scale = 1;
  std::map<std::string, double> lr_scales;
  double layer_decay = 1;
  /// What the start of the warmup adds to the momentum, and to the learning rate of biases.
  double warmup_extra_momentum = 0;
  double warmup_extra_bias_lr = 0;
};

/// Updates parameters from their gradients, many tensors to a call. The state of this rank's own
/// rows exists from construction on, and is named PARAMETER.SLOT. Settings come from the config,
/// never a checkpoint.
class Optimizer : public Stateful {
 public:
  /// It leaves a frozen backbone and its state alone.
  void step(double lr);

  /// Follows the owners in the model's table. It frees the state of rows that are no longer this
  /// rank's own, and gives those that have become so their initial state.
  void follow_owners();

  /// Gives it `Schedule::warmup_left`, on which the momentum and the rate of biases may depend.
  void set_warmup_left(double share) { warmup_left_ = share; }

  /// Fused kernels walk memory in order, and are silently wrong unless a parameter, its gradient
  /// and its state share strides. Throws if any do not.
  void check_strides() const;

  NamedTensors tensors() const override;
  Owners owners() const override;
  Json scalars() const override;
  void restore_scalars(const Json& saved) override;

  /// What lets a `FlatUpdate` take the place of `step`. It is empty if none can.
  virtual std::optional<grid::UpdateRule> flat_rule() const { return std::nullopt; }
  /// Returns the trained tensors with their gradients and state, by the groups of
  /// `begin_flat_step`. Each comes with its row in the model's table. Those of other owners come
  /// without state.
  std::vector<std::pair<size_t, kernels::UpdatedTensor>> flat_tensors() const;
  size_t group_count() const { return groups_.size(); }
  /// Counts a step, and returns what a `FlatUpdate` must do to each group.
  std::vector<grid::GroupStep> begin_flat_step(double lr);

 protected:
  /// A tensor of state for each parameter, named as PyTorch names it.
  struct Slot {
    std::string name;
    double initial_value = 0;
    bool operator==(const Slot&) const = default;
  };

  struct ParameterGroup {
    double weight_decay = 0;
    double lr_scale = 1;
    bool in_backbone = false;
    double warmup_extra_lr = 0;  ///< What is added to its rate at the start of the warmup.
    std::vector<size_t> rows;    ///< In the model's table.
    std::vector<at::Tensor> parameters;
    std::vector<at::Tensor> gradients;
    std::vector<Slot> slot_kinds;
    std::vector<std::vector<at::Tensor>> slots;
  };

  /// Each trainable parameter must already have its `grad`. The model must outlive it.
  Optimizer(const Model& model, OptimizerOptions options, const std::vector<Slot>& slots)
      : Optimizer(model, std::move(options),
                  [&slots](const at::Tensor& /*parameter*/) { return slots; }) {}
  /// Parameters with different slots are in different groups.
  Optimizer(const Model& model, OptimizerOptions options,
            const std::function<std::vector<Slot>(const at::Tensor&)>& slots_for);

  /// It comes once in each step, with the gradients of all groups that are then updated, whichever
  /// rank owns them.
  virtual void before_updates(const std::vector<at::Tensor>& /*gradients*/) {}

  /// It gets this rank's own rows, and may overwrite their gradients. It must allocate no more than
  /// scalars: running out of memory half-way through an update cannot be undone.
  virtual void update(const ParameterGroup& group, double lr) = 0;

  /// For a group with AdamW's two slots.
  void update_by_adamw(const ParameterGroup& group, double lr) const;

  const OptimizerOptions& options() const { return options_; }
  /// What the warmup adds to `optimizer.momentum` in this step.
  double extra_momentum() const { return warmup_left_ * options_.warmup_extra_momentum; }
  /// Including the one under way. Skipped steps do not count, nor those in which it was frozen.
  int64_t updates_of(const ParameterGroup& group) const {
    return updates_ - (group.in_backbone ? frozen_updates_ : 0);
  }

 private:
  void count_step();
  double rate_of(const ParameterGroup& group, double lr) const {
    return (lr + warmup_left_ * group.warmup_extra_lr) * group.lr_scale;
  }
  bool is_frozen(const ParameterGroup& group) const {
    return group.in_backbone && model_.is_frozen();
  }
  ParameterGroup& group_for(const Parameter& row, const std::vector<Slot>& slots);

  const Model& model_;
  OptimizerOptions options_;
  double warmup_left_ = 0;
  std::vector<ParameterGroup> groups_;  ///< The state of other owners is on the meta device.
  std::vector<ParameterGroup> own_groups_;
  int64_t updates_ = 0;
  int64_t frozen_updates_ = 0;
};

}  // namespace cairn
