#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/full.h>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

class AdamW final : public Optimizer {
 public:
  AdamW(const Model& model, const Config& settings)
      : Optimizer(model, settings, {{.name = "exp_avg"}, {.name = "exp_avg_sq"}}) {}

  std::optional<grid::UpdateRule> flat_rule() const override {
    return grid::UpdateRule{.method = grid::Method::kAdamW,
                            .momentum = grid::Decay::of(config().betas[0]),
                            .squares = grid::Decay::of(config().betas[1]),
                            .eps = static_cast<float>(config().eps.value())};
  }

 protected:
  void update(const ParameterGroup& group, double lr) override { update_by_adamw(group, lr); }
};

}  // namespace

void Optimizer::update_by_adamw(const ParameterGroup& group, double lr) const {
  const at::Tensor step = at::full({}, updates_of(group), group.parameters.front().options());
  const std::vector<at::Tensor> steps(group.parameters.size(), step);
  at::_fused_adamw_(group.parameters, group.gradients, group.slots[0], group.slots[1],
                    /*max_exp_avg_sqs=*/{}, steps, lr, config().betas[0], config().betas[1],
                    group.weight_decay, config().eps.value(), /*amsgrad=*/false,
                    /*maximize=*/false);
}

std::unique_ptr<Optimizer> make_adamw(const Model& model, const Config& config) {
  return std::make_unique<AdamW>(model, config);
}

}  // namespace cairn
