#include "cairn/optim/optimizers.h"

#include <array>

namespace cairn {
namespace {

struct OptimizerKind {
  std::string_view name;
  decltype(&make_adamw) make;
  double default_lr;
  std::optional<double> default_eps;
};

constexpr std::array<OptimizerKind, 6> kOptimizers{{
    {.name = "sgd", .make = make_nesterov, .default_lr = 0.1, .default_eps = {}},
    {.name = "momentum", .make = make_momentum, .default_lr = 0.1, .default_eps = {}},
    {.name = "adamw", .make = make_adamw, .default_lr = 1e-3, .default_eps = 1e-8},
    {.name = "lamb", .make = make_lamb, .default_lr = 1e-3, .default_eps = 1e-6},
    {.name = "muon", .make = make_muon, .default_lr = 2e-2, .default_eps = 1e-7},
    {.name = "rmsproptf", .make = make_rmsprop_tf, .default_lr = 1e-2, .default_eps = 1e-10},
}};

const OptimizerKind& find_optimizer(const Config& config) {
  return find_named(kOptimizers, config.optimizer.name, config, "optimizer.name");
}

}  // namespace

void resolve_optimizer_settings(Config& config) {
  const OptimizerKind& kind = find_optimizer(config);
  if (!config.optimizer.lr) config.optimizer.lr = kind.default_lr;
  if (!config.optimizer.eps) config.optimizer.eps = kind.default_eps;
  if (kind.make == make_muon && !config.origins.contains("optimizer.betas")) {
    config.optimizer.betas[1] = 0.95;
  }
}

std::unique_ptr<Optimizer> make_optimizer(const Model& model, const Config& config) {
  return find_optimizer(config).make(model, config);
}

}  // namespace cairn
