#include "cairn/optim/schedule.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace cairn {
namespace {

double cosine_curve(const Schedule::Decay& decay, double tick) {
  if (tick >= decay.total_ticks) return decay.config.min_lr;
  const double share = (1 + std::cos(std::numbers::pi * tick / decay.total_ticks)) / 2;
  return decay.config.min_lr + (decay.peak_lr - decay.config.min_lr) * share;
}

double linear_curve(const Schedule::Decay& decay, double tick) {
  return std::lerp(decay.peak_lr, decay.config.min_lr, std::min(tick / decay.total_ticks, 1.0));
}

double step_curve(const Schedule::Decay& decay, double tick) {
  // Floors the exact quotient, as Python's // does. Flooring the rounded one can be a tick early.
  const double period = decay.config.decay_epochs * decay.ticks_per_epoch;
  const double decays = std::round((tick - std::fmod(tick, period)) / period);
  return decay.peak_lr * std::pow(decay.config.decay_rate, decays);
}

double multistep_curve(const Schedule::Decay& decay, double tick) {
  // As in timm, a milestone takes effect one tick early.
  const auto decays = std::ranges::count_if(decay.config.milestones.value(), [&](double epoch) {
    return epoch * decay.ticks_per_epoch <= tick + 1;
  });
  return decay.peak_lr * std::pow(decay.config.decay_rate, static_cast<double>(decays));
}

double constant_curve(const Schedule::Decay& decay, double /*tick*/) {
  return decay.peak_lr;
}

/// PyTorch's OneCycleLR with its default divisors: half a cosine up, and half a cosine down.
double one_cycle_curve(const Schedule::Decay& decay, double tick) {
  const auto between = [](double from, double to, double share) {
    return to + (from - to) * (1 + std::cos(std::numbers::pi * std::min(share, 1.0))) / 2;
  };
  const double start = decay.peak_lr / 25;
  const double top = std::max(decay.config.pct_start * decay.total_ticks - 1, 0.0);
  if (tick <= top) return between(start, decay.peak_lr, top > 0 ? tick / top : 1);
  return between(decay.peak_lr, start / 1e4, (tick - top) / (decay.total_ticks - 1 - top));
}

/// As in timm: a standard normal from a generator with this seed, drawn until it is small enough.
double lr_noise(uint64_t seed) {
  constexpr double kMaxNoise = 0.67;
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  while (true) {
    const auto noise = at::randn({1}, generator).item<double>();
    if (std::abs(noise) < kMaxNoise) return noise;
  }
}

struct Curve {
  std::string_view name;
  decltype(&cosine_curve) at;
};

constexpr std::array<Curve, 6> kCurves{{{.name = "cosine", .at = cosine_curve},
                                        {.name = "linear", .at = linear_curve},
                                        {.name = "step", .at = step_curve},
                                        {.name = "multistep", .at = multistep_curve},
                                        {.name = "constant", .at = constant_curve},
                                        {.name = "onecycle", .at = one_cycle_curve}}};

Schedule::Decay describe_decay(const ScheduleOptions& options, int64_t ticks_per_epoch) {
  return {.config = options.config,
          .peak_lr = options.peak_lr,
          .ticks_per_epoch = static_cast<double>(ticks_per_epoch),
          .total_ticks = static_cast<double>(options.steps && options.config.update == "step"
                                                 ? *options.steps
                                                 : ticks_per_epoch * options.epochs)};
}

}  // namespace

ScheduleOptions schedule_options(const Config& config) {
  const ScheduleConfig& schedule = config.schedule;
  if (find_named(kCurves, schedule.name, config, "schedule.name").at == one_cycle_curve &&
      (schedule.warmup_steps > 0 || schedule.warmup_epochs > 0)) {
    config.refuse_key(
        schedule.warmup_steps > 0 ? "schedule.warmup_steps" : "schedule.warmup_epochs",
        "does not go with onecycle, which rises by itself; set it to 0");
  }
  if (schedule.name == "multistep" && !schedule.milestones) {
    config.refuse_key("schedule.name",
                      "is multistep, which needs schedule.milestones, such as [30, 60]");
  }
  if (schedule.min_lr > config.optimizer.lr.value()) {
    config.refuse_key("schedule.min_lr", "is ", schedule.min_lr, ", above optimizer.lr (",
                      config.optimizer.lr.value(), "); lower it");
  }
  return {.config = schedule,
          .peak_lr = config.optimizer.lr.value(),
          .epochs = config.train.epochs,
          .steps = config.train.max_steps,
          .seed = config.seed};
}

Schedule::Schedule(const ScheduleOptions& options, int64_t steps_per_epoch)
    : curve_(std::ranges::find(kCurves, options.config.name, &Curve::name)->at),
      steps_per_tick_(options.config.update == "epoch" ? steps_per_epoch : 1),
      decay_(describe_decay(options, steps_per_epoch / steps_per_tick_)),
      warmup_ticks_(std::max(
          options.config.warmup_epochs * decay_.ticks_per_epoch,
          static_cast<double>(options.config.warmup_steps) / static_cast<double>(steps_per_tick_))),
      seed_(static_cast<uint64_t>(options.seed)) {}

double Schedule::tick_at(int64_t batches_done) const {
  const int64_t whole_ticks = batches_done / steps_per_tick_;
  return static_cast<double>(whole_ticks);
}

double Schedule::warmup_left(int64_t batches_done) const {
  const double tick = decay_.config.warmup_blend
                          ? static_cast<double>(batches_done) / static_cast<double>(steps_per_tick_)
                          : tick_at(batches_done);
  return tick < warmup_ticks_ ? 1 - tick / warmup_ticks_ : 0;
}

double Schedule::lr(int64_t batches_done) const {
  const double tick = tick_at(batches_done);
  const auto& noise = decay_.config.noise;
  const double smooth = smooth_lr(batches_done);
  if (!noise || tick < noise->front() * decay_.total_ticks ||
      tick >= noise->back() * decay_.total_ticks) {
    return smooth;
  }
  return smooth + smooth * lr_noise(seed_ + static_cast<uint64_t>(tick));
}

double Schedule::smooth_lr(int64_t batches_done) const {
  const double tick = tick_at(batches_done);
  if (is_warming_up(batches_done)) {
    const double start = decay_.config.warmup_lr;
    if (decay_.config.warmup_blend) {
      return std::lerp(curve_(decay_, tick), start, warmup_left(batches_done));
    }
    return start + tick * (decay_.peak_lr - start) / warmup_ticks_;
  }
  return curve_(decay_, decay_.config.warmup_prefix ? tick - warmup_ticks_ : tick);
}

}  // namespace cairn
