#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_foreach_sub.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

/// Room for the largest parameter, and so for several of the others.
at::Tensor make_scratch(const NamedTensors& parameters) {
  int64_t largest = 0;
  for (const NamedTensor& named : parameters) largest = std::max(largest, named.tensor.numel());
  return at::empty({largest}, parameters.front().tensor.options());
}

/// RMSprop as TensorFlow has it: the mean square starts at one, epsilon is inside the root, and the
/// learning rate is inside the momentum.
class RmsPropTf final : public Optimizer {
 public:
  RmsPropTf(const Model& model, const OptimizerOptions& settings)
      : Optimizer(model, settings,
                  {{.name = "square_avg", .initial_value = 1}, {.name = "momentum_buffer"}}),
        scratch_(make_scratch(model.parameters())) {}

  std::optional<grid::UpdateRule> flat_rule() const override {
    return grid::UpdateRule{.method = grid::Method::kRmsPropTf,
                            .momentum = grid::Decay::of(options().momentum),
                            .squares = grid::Decay::of(kSmoothing),
                            .eps = static_cast<float>(options().eps)};
  }

 protected:
  void update(const ParameterGroup& group, double lr) override {
    const at::TensorList gradients = group.gradients;
    const at::TensorList mean_squares = group.slots[0];
    const at::TensorList velocities = group.slots[1];
    if (group.weight_decay != 0) at::_foreach_add_(gradients, group.parameters, group.weight_decay);
    at::_foreach_mul_(mean_squares, kSmoothing);
    at::_foreach_addcmul_(mean_squares, gradients, gradients, 1 - kSmoothing);
    at::_foreach_mul_(velocities, options().momentum);
    for (size_t first = 0; first < gradients.size();) {
      const std::vector<at::Tensor> roots = scratch_for(mean_squares.slice(first));
      const size_t count = roots.size();
      at::_foreach_copy_(roots, mean_squares.slice(first, count));
      at::_foreach_add_(roots, options().eps);
      at::_foreach_sqrt_(roots);
      at::_foreach_addcdiv_(velocities.slice(first, count), gradients.slice(first, count), roots,
                            lr);
      first += count;
    }
    at::_foreach_sub_(group.parameters, velocities);
  }

 private:
  static constexpr double kSmoothing = 0.9;

  /// Views of the scratch like as many of `tensors` as fit.
  std::vector<at::Tensor> scratch_for(at::TensorList tensors) const {
    std::vector<at::Tensor> views;
    int64_t offset = 0;
    for (const at::Tensor& tensor : tensors) {
      if (offset + tensor.numel() > scratch_.numel()) break;
      views.push_back(scratch_.as_strided(tensor.sizes(), tensor.strides(), offset));
      offset += tensor.numel();
    }
    return views;
  }

  at::Tensor scratch_;
};

}  // namespace

std::unique_ptr<Optimizer> make_rmsprop_tf(const Model& model, const OptimizerOptions& options) {
  return std::make_unique<RmsPropTf>(model, options);
}

}  // namespace cairn
