#include "cairn/optim/ema.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_lerp.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>

namespace cairn {

Ema::Ema(const Model& live, const Config& config, int64_t classes)
    : average_(
          config, classes,
          config.ema.on_host ? at::Device(at::kCPU) : live.parameters().front().tensor.device()),
      decay_(config.ema.decay.value()),
      warmup_(config.ema.warmup),
      ramp_steps_(config.ema.ramp_steps),
      on_host_(config.ema.on_host) {
  const NamedTensors sources = live.tensors();
  const NamedTensors targets = average_.tensors();
  for (size_t i = 0; i < sources.size(); ++i) {
    Pairs& pairs = sources[i].tensor.is_floating_point() ? floating_ : integer_;
    pairs.live.push_back(sources[i].tensor);
    pairs.average.push_back(targets[i].tensor.requires_grad_(false));
  }
}

// NOLINTBEGIN(readability-make-member-function-const): these write through tensor handles
void Ema::blend(double weight) {
  const c10::AutoGradMode no_graph(false);
  if (on_host_) {
    for (size_t i = 0; i < floating_.live.size(); ++i) {
      floating_.average[i].lerp_(floating_.live[i].cpu(), weight);
    }
  } else {
    at::_foreach_lerp_(floating_.average, floating_.live, weight);
  }
  if (!integer_.live.empty()) at::_foreach_copy_(integer_.average, integer_.live);
}

void Ema::swap_with_live() {
  for (const Pairs* pairs : {&floating_, &integer_}) {
    for (size_t i = 0; i < pairs->live.size(); ++i) {
      const at::Tensor live = pairs->live[i].detach();
      const at::Tensor kept = live.to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
      live.copy_(pairs->average[i]);
      pairs->average[i].copy_(kept);
    }
  }
}
// NOLINTEND(readability-make-member-function-const)

void Ema::copy_live() {
  blend(1);
}

void Ema::update() {
  blend(begin_update());
}

double Ema::decay_after(int64_t updates) const {
  if (ramp_steps_) return decay_ * (1 - std::exp(-static_cast<double>(updates + 1) / *ramp_steps_));
  if (updates == 0) return 0;
  return warmup_ ? std::min(decay_, 1 - std::pow(1 + updates, -2.0 / 3)) : decay_;
}

bool Ema::is_mostly_early() const {
  double early_share = 1;
  for (int64_t done = updates_ / 2; done < updates_ && early_share > 0.5; ++done) {
    early_share *= decay_after(done);
  }
  return early_share > 0.5;
}

}  // namespace cairn
