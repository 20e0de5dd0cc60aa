#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/full.h>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

class AdamW final : public Optimizer {
 public:
  AdamW(const Model& model, const OptimizerOptions& settings)
      : Optimizer(model, settings, {{.name = "exp_avg"}, {.name = "exp_avg_sq"}}) {}

  std::optional<grid::UpdateRule> flat_rule() const override {
    return grid::UpdateRule{.method = grid::Method::kAdamW,
                            .momentum = grid::Decay::of(options().betas[0]),
                            .squares = grid::Decay::of(options().betas[1]),
                            .eps = static_cast<float>(options().eps)};
  }

 protected:
  void update(const ParameterGroup& group, double lr) override { update_by_adamw(group, lr); }
};

}  // namespace

void Optimizer::update_by_adamw(const ParameterGroup& group, double lr) const {
  const at::Tensor step = at::full({}, updates_of(group), group.parameters.front().options());
  const std::vector<at::Tensor> steps(group.parameters.size(), step);
  at::_fused_adamw_(group.parameters, group.gradients, group.slots[0], group.slots[1],
                    /*max_exp_avg_sqs=*/{}, steps, lr, options().betas[0], options().betas[1],
                    group.weight_decay, options().eps, /*amsgrad=*/false,
                    /*maximize=*/false);
}

std::unique_ptr<Optimizer> make_adamw(const Model& model, const OptimizerOptions& options) {
  return std::make_unique<AdamW>(model, options);
}

}  // namespace cairn
