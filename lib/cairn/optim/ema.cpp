#include "cairn/optim/ema.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_lerp.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>

namespace cairn {

Ema::Ema(const Model& live, Model average, const EmaConfig& config)
    : average_(std::move(average)), decay_(config.decay.value()), warmup_(config.warmup) {
  const NamedTensors sources = live.tensors();
  const NamedTensors targets = average_.tensors();
  for (size_t i = 0; i < sources.size(); ++i) {
    Pairs& pairs = sources[i].tensor.is_floating_point() ? floating_ : integer_;
    pairs.live.push_back(sources[i].tensor);
    pairs.average.push_back(targets[i].tensor.requires_grad_(false));
  }
}

void Ema::copy_live() {  // NOLINT(readability-make-member-function-const): it writes tensors
  const c10::AutoGradMode no_graph(false);
  at::_foreach_copy_(floating_.average, floating_.live);
  if (!integer_.live.empty()) at::_foreach_copy_(integer_.average, integer_.live);
}

void Ema::update() {
  const c10::AutoGradMode no_graph(false);
  // A weight of 1 gives exactly the live value.
  at::_foreach_lerp_(floating_.average, floating_.live, 1 - decay_after(updates_++));
  if (!integer_.live.empty()) at::_foreach_copy_(integer_.average, integer_.live);
}

double Ema::decay_after(int64_t updates) const {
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
