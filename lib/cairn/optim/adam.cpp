#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/full.h>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

/// Unlike AdamW, it adds the weight decay to the gradient.
class Adam final : public Optimizer {
 public:
  Adam(const Model& model, const OptimizerOptions& settings)
      : Optimizer(model, settings, {{.name = "exp_avg"}, {.name = "exp_avg_sq"}}) {}

 protected:
  void update(const ParameterGroup& group, double lr) override {
    const std::vector steps(group.parameters.size(),
                            at::full({}, updates_of(group), group.parameters.front().options()));
    at::_fused_adam_(group.parameters, group.gradients, group.slots[0], group.slots[1],
                     /*max_exp_avg_sqs=*/{}, steps, lr, options().betas[0], options().betas[1],
                     group.weight_decay, options().eps, /*amsgrad=*/false, /*maximize=*/false);
  }
};

}  // namespace

std::unique_ptr<Optimizer> make_adam(const Model& model, const OptimizerOptions& options) {
  return std::make_unique<Adam>(model, options);
}

}  // namespace cairn
