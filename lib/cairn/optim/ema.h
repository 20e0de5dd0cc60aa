#pragma once

#include <vector>

#include "cairn/models/model.h"

namespace cairn {

/// A moving average of a model's parameters and buffers, as timm's ModelEmaV3 keeps it.
class Ema final : public Stateful {
 public:
  /// Builds a second instance of the model, beside `live` or on the host. `ema.decay` must be set.
  Ema(const Model& live, const Config& config, int64_t classes);

  Model& model() { return average_; }

  /// Makes the average a copy of the live model.
  void copy_live();

  /// Exchanges the two sets of values, which lets an average on the host run on the device.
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
  int64_t updates_ = 0;
};

}  // namespace cairn
