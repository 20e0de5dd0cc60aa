#include "cairn/optim/schedule.h"

#include <array>
#include <cmath>
#include <numbers>

namespace cairn {
namespace {

double cosine_curve(const Schedule::Decay& decay, double tick) {
  const double share = (1 + std::cos(std::numbers::pi * tick / decay.total_ticks)) / 2;
  return decay.config.min_lr + (decay.peak_lr - decay.config.min_lr) * share;
}

double step_curve(const Schedule::Decay& decay, double tick) {
  // Floors the exact quotient, as Python's // does. Flooring the rounded one can be a tick early.
  const double period = decay.config.decay_epochs * decay.ticks_per_epoch;
  const double decays = std::round((tick - std::fmod(tick, period)) / period);
  return decay.peak_lr * std::pow(decay.config.decay_rate, decays);
}

double constant_curve(const Schedule::Decay& decay, double /*tick*/) {
  return decay.peak_lr;
}

struct Curve {
  std::string_view name;
  decltype(&cosine_curve) at;
};

constexpr std::array<Curve, 3> kCurves{{{.name = "cosine", .at = cosine_curve},
                                        {.name = "step", .at = step_curve},
                                        {.name = "constant", .at = constant_curve}}};

Schedule::Decay describe_decay(const Config& config, int64_t ticks_per_epoch) {
  return {.config = config.schedule,
          .peak_lr = config.optimizer.lr.value(),
          .ticks_per_epoch = static_cast<double>(ticks_per_epoch),
          .total_ticks = static_cast<double>(ticks_per_epoch * config.train.epochs)};
}

}  // namespace

Schedule::Schedule(const Config& config, int64_t steps_per_epoch)
    : curve_(find_named(kCurves, config.schedule.name, config, "schedule.name").at),
      steps_per_tick_(config.schedule.update == "epoch" ? steps_per_epoch : 1),
      decay_(describe_decay(config, steps_per_epoch / steps_per_tick_)),
      warmup_ticks_(config.schedule.warmup_epochs * decay_.ticks_per_epoch) {}

double Schedule::tick_at(int64_t batches_done) const {
  const int64_t whole_ticks = batches_done / steps_per_tick_;
  return static_cast<double>(whole_ticks);
}

bool Schedule::is_warming_up(int64_t batches_done) const {
  return tick_at(batches_done) < warmup_ticks_;
}

double Schedule::lr(int64_t batches_done) const {
  const double tick = tick_at(batches_done);
  if (is_warming_up(batches_done)) {
    const double start = decay_.config.warmup_lr;
    return start + tick * (decay_.peak_lr - start) / warmup_ticks_;
  }
  return curve_(decay_, decay_.config.warmup_prefix ? tick - warmup_ticks_ : tick);
}

}  // namespace cairn
