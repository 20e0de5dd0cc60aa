#pragma once

#include <memory>

#include "cairn/optim/optimizer.h"

namespace cairn {

/// Refuses an unknown `optimizer.name`, and gives it, `lr`, `betas` and `eps` values where they are
/// `auto`. Without a rate, the model's `Recipe` also decides the warmup and the clipping.
void resolve_optimizer_settings(Config& config);

/// Gives those of the same keys that the user has not set the values of a run that is under way.
void keep_optimizer_settings(Config& config, const Config& saved);

/// The settings must be resolved. It refuses those that name what the model lacks.
std::unique_ptr<Optimizer> make_optimizer(const Model& model, const Config& config);

std::unique_ptr<Optimizer> make_nesterov(const Model& model, const OptimizerOptions& options);
std::unique_ptr<Optimizer> make_momentum(const Model& model, const OptimizerOptions& options);
std::unique_ptr<Optimizer> make_adam(const Model& model, const OptimizerOptions& options);
std::unique_ptr<Optimizer> make_adamw(const Model& model, const OptimizerOptions& options);
std::unique_ptr<Optimizer> make_lamb(const Model& model, const OptimizerOptions& options);
std::unique_ptr<Optimizer> make_muon(const Model& model, const OptimizerOptions& options);
std::unique_ptr<Optimizer> make_rmsprop_tf(const Model& model, const OptimizerOptions& options);

}  // namespace cairn
