#include "cairn/optim/optimizers.h"

#include <algorithm>
#include <array>

#include "cairn/models/architectures.h"

namespace cairn {
namespace {

struct OptimizerKind {
  std::string_view name;
  decltype(&make_adamw) make;
  double default_lr;
  std::optional<double> default_eps;
};

constexpr std::array<OptimizerKind, 7> kOptimizers{{
    {.name = "sgd", .make = make_nesterov, .default_lr = 0.1, .default_eps = {}},
    {.name = "momentum", .make = make_momentum, .default_lr = 0.1, .default_eps = {}},
    {.name = "adam", .make = make_adam, .default_lr = 1e-3, .default_eps = 1e-8},
    {.name = "adamw", .make = make_adamw, .default_lr = 1e-3, .default_eps = 1e-8},
    {.name = "lamb", .make = make_lamb, .default_lr = 1e-3, .default_eps = 1e-6},
    {.name = "muon", .make = make_muon, .default_lr = 2e-2, .default_eps = 1e-7},
    {.name = "rmsproptf", .make = make_rmsprop_tf, .default_lr = 1e-2, .default_eps = 1e-10},
}};

const OptimizerKind& find_optimizer(const Config& config) {
  return find_named(kOptimizers, config.optimizer.name, config, "optimizer.name");
}

const Recipe& recipe_of(const Config& config) {
  // A squared error has no bound on its gradient, and diverges at a classifier's rate for SGD.
  static const Recipe kForRegression{
      .optimizer = "adamw", .rates = {{"sgd", 0.003}, {"momentum", 0.003}}, .warms_up = true};
  const Architecture& model = find_architecture(config);
  const Recipe& own = config.model.weights ? model.fine_tuning : model.from_scratch;
  return config.task == "regression" && own.optimizer == "sgd" ? kForRegression : own;
}

void apply_recipe(Config& config) {
  const Recipe& recipe = recipe_of(config);
  OptimizerConfig& optimizer = config.optimizer;
  ScheduleConfig& schedule = config.schedule;
  if (optimizer.name == "auto") {
    // What these numbers mean depends on the optimizer, and without a name they are SGD's.
    constexpr std::array kNumbers{"optimizer.momentum", "optimizer.weight_decay", "schedule.min_lr",
                                  "schedule.warmup_momentum", "schedule.warmup_bias_lr"};
    const bool has_numbers = optimizer.lr || std::ranges::any_of(kNumbers, [&](const char* key) {
                               return config.is_set(key);
                             });
    optimizer.name = has_numbers ? "sgd" : recipe.optimizer;
    config.origins.erase("optimizer.name");
  }
  if (optimizer.lr) return;
  config.origins.erase("optimizer.lr");
  if (recipe.rates.contains(optimizer.name)) optimizer.lr = recipe.rates.at(optimizer.name);
  if (recipe.warms_up && !config.is_set("schedule.warmup_epochs") && schedule.warmup_steps == 0 &&
      !schedule.warmup_prefix && schedule.name != "onecycle" && schedule.update == "step") {
    if (config.train.max_steps) {
      schedule.warmup_steps = std::min<int64_t>(*config.train.max_steps / 10, 10'000);
    } else {
      schedule.warmup_epochs = std::min(static_cast<double>(config.train.epochs) / 10, 5.0);
    }
  }
  if (!config.is_set("train.clip_grad")) config.train.clip_grad = recipe.clip_grad;
}

}  // namespace

void keep_optimizer_settings(Config& config, const Config& saved) {
  const auto keep = [&config](const char* key, auto& value, const auto& before) {
    if (!config.is_set(key)) value = before;
  };
  keep("optimizer.name", config.optimizer.name, saved.optimizer.name);
  keep("optimizer.lr", config.optimizer.lr, saved.optimizer.lr);
  keep("optimizer.eps", config.optimizer.eps, saved.optimizer.eps);
  keep("optimizer.betas", config.optimizer.betas, saved.optimizer.betas);
  const Recipe& recipe = recipe_of(saved);
  if (recipe.warms_up && config.schedule.name != "onecycle") {
    keep("schedule.warmup_epochs", config.schedule.warmup_epochs, saved.schedule.warmup_epochs);
    if (config.train.max_steps) {
      keep("schedule.warmup_steps", config.schedule.warmup_steps, saved.schedule.warmup_steps);
    }
  }
  if (recipe.clip_grad) keep("train.clip_grad", config.train.clip_grad, saved.train.clip_grad);
}

void resolve_optimizer_settings(Config& config) {
  apply_recipe(config);
  const OptimizerKind& kind = find_optimizer(config);
  if (!config.optimizer.lr) config.optimizer.lr = kind.default_lr;
  if (!config.optimizer.eps) config.optimizer.eps = kind.default_eps;
  if (!config.optimizer.betas) {
    config.optimizer.betas = {0.9, kind.make == make_muon ? 0.95 : 0.999};
  }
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
