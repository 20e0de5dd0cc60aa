#include <ATen/ops/_fused_sgd.h>

#include <algorithm>
#include <limits>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

class Sgd final : public Optimizer {
 public:
  Sgd(const Model& model, const OptimizerOptions& settings, bool nesterov)
      : Optimizer(model, settings, {{.name = "momentum_buffer"}}), nesterov_(nesterov) {}

  std::optional<grid::UpdateRule> flat_rule() const override {
    if (options().momentum == 0) return grid::UpdateRule{.method = grid::Method::kPlainSgd};
    return grid::UpdateRule{.method = nesterov_ ? grid::Method::kNesterov : grid::Method::kMomentum,
                            .momentum = grid::Decay::of(options().momentum)};
  }

 protected:
  void update(const ParameterGroup& group, double lr) override {
    // PyTorch's first step copies the gradient into the buffer, which is what adding to zeros does.
    const bool has_momentum = options().momentum > 0;
    // A warmup may start at 0, for which CUDA's kernel refuses the buffers that it must still fill.
    const double least = has_momentum ? std::numeric_limits<float>::min() : 0;
    at::_fused_sgd_(group.parameters, group.gradients,
                    has_momentum ? at::TensorList(group.slots[0]) : at::TensorList(),
                    group.weight_decay, std::max(options().momentum + extra_momentum(), least), lr,
                    /*dampening=*/0, nesterov_ && has_momentum, /*maximize=*/false,
                    /*is_first_step=*/false);
  }

 private:
  bool nesterov_;
};

}  // namespace

std::unique_ptr<Optimizer> make_nesterov(const Model& model, const OptimizerOptions& options) {
  return std::make_unique<Sgd>(model, options, /*nesterov=*/true);
}

std::unique_ptr<Optimizer> make_momentum(const Model& model, const OptimizerOptions& options) {
  return std::make_unique<Sgd>(model, options, /*nesterov=*/false);
}

}  // namespace cairn
