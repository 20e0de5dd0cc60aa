#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_foreach_sub.h>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

/// RMSprop as TensorFlow has it: the mean square starts at one, epsilon is inside the root, and the
/// learning rate is inside the momentum.
class RmsPropTf final : public Optimizer {
 public:
  RmsPropTf(const NamedTensors& parameters, const OptimizerConfig& settings)
      : Optimizer(parameters, settings,
                  {{.name = "square_avg", .initial_value = 1}, {.name = "momentum_buffer"}}) {}

 protected:
  void update(const ParameterGroup& group, double lr) override {
    constexpr double kSmoothing = 0.9;
    const auto& mean_squares = group.slots[0];
    const auto& velocities = group.slots[1];
    if (group.weight_decay != 0) {
      at::_foreach_add_(group.gradients, group.parameters, group.weight_decay);
    }
    at::_foreach_lerp_(mean_squares, at::_foreach_mul(group.gradients, group.gradients),
                       1 - kSmoothing);
    const std::vector<at::Tensor> roots = at::_foreach_add(mean_squares, config().eps.value());
    at::_foreach_sqrt_(roots);
    at::_foreach_mul_(velocities, config().momentum);
    at::_foreach_addcdiv_(velocities, group.gradients, roots, lr);
    at::_foreach_sub_(group.parameters, velocities);
  }
};

}  // namespace

std::unique_ptr<Optimizer> make_rmsprop_tf(const NamedTensors& parameters,
                                           const OptimizerConfig& config) {
  return std::make_unique<RmsPropTf>(parameters, config);
}

}  // namespace cairn
