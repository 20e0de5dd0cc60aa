#pragma once

#include <vector>

#include "cairn/models/model.h"

namespace cairn {

/// A moving average of a model's parameters and buffers, as timm's ModelEmaV3 keeps it.
class Ema final : public Stateful {
 public:
  /// `build` makes a second instance of the model on the device that it is given, which is that of
  /// `live` or the host. That should be a twin of the live model. The `decay` must be set.
  Ema(const ParameterTable& live, const EmaConfig& options,
      const std::function<Model(at::Device)>& build);

  Model& model() { return average_; }
  /// Returns the average of that row of the model's table.
  const at::Tensor& average_of(size_t row) const { return average_.table()[row].tensor; }

  /// Makes the average a copy of the live model.
  void copy_live();

  /// Exchanges the two sets of values, which lets an average on the host run on the device. It
  /// allocates nothing, so it cannot run out of memory with the two sets mixed.
  void swap_with_live();

  /// Call it after each optimizer update. Without a ramp, the first one copies.
  void update();

  /// Counts an update that the caller makes, and returns how far it moves the average.
  double begin_update() { return 1 - decay_after(updates_++); }

  /// Whether over half of the average comes from the first half of the updates so far.
  bool is_mostly_early() const;

  NamedTensors tensors() const override { return average_.tensors(); }
  NamedTensors for_file(NamedTensors tensors) const override {
    return average_.for_file(std::move(tensors));
  }
  Json scalars() const override { return {{"updates", updates_}}; }
  void restore_scalars(const Json& saved) override { saved.at("updates").get_to(updates_); }

 private:
  struct Pairs {
    std::vector<at::Tensor> average;
    std::vector<at::Tensor> live;
  };

  /// Moves the average `weight` of the way to the live model. A weight of 1 copies exactly.
  void blend(double weight);
  double decay_after(int64_t updates) const;

  Model average_;
  double decay_;
  bool warmup_;
  std::optional<double> ramp_steps_;
  bool on_host_;
  Pairs floating_;
  Pairs integer_;
  at::Tensor swap_room_;
  int64_t updates_ = 0;
};

}  // namespace cairn
