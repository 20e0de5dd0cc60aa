#include "cairn/optim/ema.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>

namespace cairn {

Ema::Ema(const ParameterTable& live, const EmaConfig& options,
         const std::function<Model(at::Device)>& build)
    : average_(build(options.on_host ? at::Device(at::kCPU) : live.front().tensor.device())),
      decay_(options.decay.value()),
      warmup_(options.warmup),
      ramp_steps_(options.ramp_steps),
      on_host_(options.on_host) {
  for (size_t row = 0; row < live.size(); ++row) {
    if (live[row].role == Role::kFrozen) continue;
    Pairs& pairs = live[row].tensor.is_floating_point() ? floating_ : integer_;
    pairs.live.push_back(live[row].tensor);
    pairs.average.push_back(average_of(row).requires_grad_(false));
  }
  if (on_host_) swap_room_ = at::empty({largest_chunk_bytes(average_.tensors())}, at::kByte);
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
      const at::Tensor average = flat_view(pairs->average[i]);
      int64_t first = 0;
      for_each_chunk(
          flat_view(pairs->live[i]),
          [&](const at::Tensor& live) {
            const at::Tensor own = average.narrow(0, first, live.numel());
            const at::Tensor kept =
                swap_room_.narrow(0, 0, total_bytes({live})).view(live.scalar_type());
            kept.copy_(live);
            live.copy_(own);
            own.copy_(kept);
            first += live.numel();
          },
          swap_room_.numel());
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
