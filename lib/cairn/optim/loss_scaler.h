#pragma once

#include <cstdint>

#include "cairn/checkpoint/state.h"
#include "cairn/config/config.h"

namespace cairn {

/// The dynamic factor that keeps fp16 gradients from vanishing, with the rules of PyTorch's
/// GradScaler. It lives on the host, where each step's outcome is read anyway.
class LossScaler final : public Stateful {
 public:
  explicit LossScaler(const ScalerConfig& config)
      : scale_(config.initial_scale), growth_interval_(config.growth_interval) {}

  double scale() const { return scale_; }

  /// Halves the scale after an overflow, down to 1, and doubles it after enough finite steps.
  void update(bool finite);

  Json scalars() const override;
  void restore_scalars(const Json& saved) override;

 private:
  double scale_;
  int64_t growth_interval_;
  int64_t growth_counter_ = 0;
};

}  // namespace cairn
