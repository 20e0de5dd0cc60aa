#pragma once

#include <vector>

#include "cairn/models/model.h"

namespace cairn {

/// A moving average of a model's parameters and buffers, as timm's ModelEmaV3 keeps it.
class Ema final : public Stateful {
 public:
  /// The `decay` must be set. The model must outlive it.
  Ema(const Model& live, const EmaConfig& options);

  /// Returns the average of that row of the model's table. That of another owner's row is on the
  /// meta device.
  const at::Tensor& average_of(size_t row) const { return averages_[row]; }
  bool is_on_host() const { return on_host_; }

  /// Follows the owners in the model's table, as the optimizer does.
  void follow_owners();

  /// Makes the average a copy of the live model.
  void copy_live();

  /// Whether this rank has all averages on the model's device.
  bool swaps_quickly() const { return !swap_room_.defined(); }
  /// Exchanges this rank's averages with the live values, which lets the model run with them. It
  /// allocates nothing, so it cannot run out of memory with the two sets mixed. Unless it
  /// `swaps_quickly`, it moves the values and not only the tensors' addresses.
  void swap_with_live();

  /// Call it after each optimizer update. Without a ramp, the first one copies.
  void update();

  /// Counts an update that the caller makes, and returns how far it moves the average.
  double begin_update() { return 1 - decay_after(updates_++); }

  /// Whether over half of the average comes from the first half of the updates so far.
  bool is_mostly_early() const;

  NamedTensors tensors() const override;
  Owners owners() const override;
  NamedTensors for_file(NamedTensors tensors) const override {
    return live_.for_file(std::move(tensors));
  }
  Json scalars() const override { return {{"updates", updates_}}; }
  void restore_scalars(const Json& saved) override { saved.at("updates").get_to(updates_); }

 private:
  struct Pairs {
    std::vector<at::Tensor> average;
    std::vector<at::Tensor> live;
  };

  void swap_values(const at::Tensor& live, const at::Tensor& average) const;
  double decay_after(int64_t updates) const;

  const Model& live_;
  double decay_;
  bool warmup_;
  std::optional<double> ramp_steps_;
  bool on_host_;
  std::vector<at::Tensor> averages_;  ///< By row. That of a frozen one is undefined.
  Pairs floating_;
  Pairs integer_;
  at::Tensor swap_room_;
  int64_t updates_ = 0;
};

}  // namespace cairn
