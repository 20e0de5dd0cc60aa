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
  if (!config.optimizer.betas)
    config.optimizer.betas = {0.9, kind.make == make_muon ? 0.95 : 0.999};
}

std::unique_ptr<Optimizer> make_optimizer(const Model& model, const Config& config) {
  const OptimizerConfig& own = config.optimizer;
  const ScheduleConfig& warmup = config.schedule;
  for (const auto& scale : own.lr_scales) {
    require_module(config, "optimizer.lr_scales", scale.first, model.parameters());
  }
  if (own.layer_decay &&
      std::ranges::max(model.table(), {}, &Parameter::layers_to_head).layers_to_head == 0) {
    config.refuse_key("optimizer.layer_decay", "finds no numbered blocks in this model; ",
                      "name its modules in optimizer.lr_scales");
  }
  return find_optimizer(config).make(
      model, {.weight_decay = own.weight_decay,
              .momentum = own.momentum,
              .betas = own.betas.value(),
              .eps = own.eps.value_or(0),
              .backbone_lr_scale = own.backbone_lr_scale,
              .lr_scales = own.lr_scales,
              .layer_decay = own.layer_decay.value_or(1),
              .warmup_extra_momentum = warmup.warmup_momentum.value_or(own.momentum) - own.momentum,
              .warmup_extra_bias_lr =
                  warmup.warmup_bias_lr.value_or(warmup.warmup_lr) - warmup.warmup_lr});
}

}  // namespace cairn
