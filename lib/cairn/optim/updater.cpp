#include "cairn/optim/updater.h"

namespace cairn {
namespace {

class SeparateUpdater final : public Updater {
 public:
  SeparateUpdater(GradientBuckets& gradients, Optimizer& optimizer, Ema* ema)
      : gradients_(gradients), optimizer_(optimizer), ema_(ema) {}

  at::Tensor gradient_norm() const override { return gradients_.norm(); }

  void prepare(double lr, double gradient_factor) override {
    if (gradient_factor != 1) gradients_.multiply(gradient_factor);
    lr_ = lr;
  }
  void apply() override { optimizer_.step(lr_); }
  void finish() override {
    if (ema_ != nullptr) ema_->update();
  }
  bool prepare_recording() override { return false; }

 private:
  GradientBuckets& gradients_;
  Optimizer& optimizer_;
  Ema* ema_;
  double lr_ = 0;
};

/// The optimizer's tensors with their averages, and then those that are only averaged. The steps of
/// any group do for these. A tensor of another owner counts only for the norm, and is in a further
/// group that never has a step to make.
std::vector<kernels::UpdatedTensor> updated_tensors(const Model& model, const Optimizer& optimizer,
                                                    const Ema* ema) {
  std::vector<kernels::UpdatedTensor> tensors;
  for (auto& [row, trained] : optimizer.flat_tensors()) {
    if (!model.table()[row].is_own) {
      trained.group = static_cast<int>(optimizer.group_count());
    } else if (ema != nullptr) {
      trained.averages = ema->average_of(row);
    }
    tensors.push_back(std::move(trained));
  }
  const ParameterTable& table = model.table();
  for (size_t row = 0; ema != nullptr && row < table.size(); ++row) {
    if (table[row].is_trained() || table[row].role == Role::kFrozen) continue;
    kernels::UpdatedTensor& other = tensors.emplace_back();
    other.weights = table[row].tensor;
    other.averages = ema->average_of(row);
  }
  return tensors;
}

class FusedUpdater final : public Updater {
 public:
  FusedUpdater(Optimizer& optimizer, const std::vector<kernels::UpdatedTensor>& tensors, Ema* ema,
               bool is_ema_apart)
      : optimizer_(optimizer),
        fused_ema_(is_ema_apart ? nullptr : ema),
        host_ema_(is_ema_apart ? ema : nullptr),
        groups_(static_cast<int>(optimizer.group_count()) + 1),
        pass_(optimizer.flat_rule().value(), tensors, groups_) {}

  at::Tensor gradient_norm() const override { return pass_.gradient_norm(); }

  void prepare(double lr, double gradient_factor) override {
    std::vector<grid::GroupStep> steps = optimizer_.begin_flat_step(lr);
    const double average_weight = fused_ema_ != nullptr ? fused_ema_->begin_update() : 0;
    for (grid::GroupStep& step : steps) {
      step.gradient_factor = static_cast<float>(gradient_factor);
      step.average_weight = static_cast<float>(average_weight);
    }
    steps.emplace_back();
    pass_.set_steps(steps);
  }
  void apply() override { pass_.run(); }
  void finish() override {
    if (host_ema_ != nullptr) host_ema_->update();
  }

  bool prepare_recording() override {
    pass_.set_steps(std::vector<grid::GroupStep>(static_cast<size_t>(groups_)));
    return true;
  }

 private:
  Optimizer& optimizer_;
  Ema* fused_ema_;
  Ema* host_ema_;
  int groups_;
  kernels::FlatUpdate pass_;
};

}  // namespace

std::unique_ptr<Updater> make_updater(const Model& model, GradientBuckets& gradients,
                                      Optimizer& optimizer, Ema* ema) {
  const at::Device device = model.parameters().front().tensor.device();
  if (!optimizer.flat_rule() || !kernels::FlatUpdate::runs_on(device)) {
    return std::make_unique<SeparateUpdater>(gradients, optimizer, ema);
  }
  const bool is_apart = ema != nullptr && ema->is_on_host() && !device.is_cpu();
  const auto tensors = updated_tensors(model, optimizer, is_apart ? nullptr : ema);
  return std::make_unique<FusedUpdater>(optimizer, tensors, ema, is_apart);
}

}  // namespace cairn
