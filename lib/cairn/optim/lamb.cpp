// You et al., "Large Batch Optimization for Deep Learning", with timm's clipping of the gradient.
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_reciprocal.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

class Lamb final : public Optimizer {
 public:
  Lamb(const Model& model, const OptimizerOptions& settings)
      : Optimizer(model, settings, {{.name = "exp_avg"}, {.name = "exp_avg_sq"}}) {}

 protected:
  /// The whole gradient is scaled down to a norm of 1.
  void before_updates(const std::vector<at::Tensor>& gradients) override {
    const at::Tensor excess =
        at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients))).clamp_min_(1);
    at::_foreach_div_(gradients, excess);
  }

  void update(const ParameterGroup& group, double lr) override {
    const std::vector<double>& betas = options().betas;
    const auto correction = [&](double beta) { return 1 - std::pow(beta, updates_of(group)); };
    const std::vector<at::Tensor>& means = group.slots[0];
    const std::vector<at::Tensor>& squares = group.slots[1];
    at::_foreach_mul_(means, betas[0]);
    at::_foreach_add_(means, group.gradients, 1 - betas[0]);
    at::_foreach_mul_(squares, betas[1]);
    at::_foreach_addcmul_(squares, group.gradients, group.gradients, 1 - betas[1]);

    // From here on, the gradients' memory holds the steps.
    const std::vector<at::Tensor>& steps = group.gradients;
    at::_foreach_copy_(steps, squares);
    at::_foreach_sqrt_(steps);
    at::_foreach_mul_(steps, 1 / std::sqrt(correction(betas[1])));
    at::_foreach_add_(steps, options().eps);
    at::_foreach_reciprocal_(steps);
    at::_foreach_mul_(steps, means);
    at::_foreach_mul_(steps, 1 / correction(betas[0]));
    if (group.weight_decay != 0) {
      at::_foreach_add_(steps, group.parameters, group.weight_decay);
      const at::Tensor sizes = at::stack(at::_foreach_norm(group.parameters));
      const at::Tensor lengths = at::stack(at::_foreach_norm(steps));
      // One wait for the device costs less than a launch for each tensor.
      const at::Tensor trust =
          sizes.div(lengths).masked_fill_(sizes.minimum(lengths).le(0), 1).cpu();
      const std::span ratios(trust.const_data_ptr<float>(), steps.size());
      at::_foreach_mul_(steps, std::vector<at::Scalar>(ratios.begin(), ratios.end()));
    }
    at::_foreach_add_(group.parameters, steps, -lr);
  }
};

}  // namespace

std::unique_ptr<Optimizer> make_lamb(const Model& model, const OptimizerOptions& options) {
  return std::make_unique<Lamb>(model, options);
}

}  // namespace cairn
