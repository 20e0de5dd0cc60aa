#include "cairn/optim/ema.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>

namespace cairn {

Ema::Ema(const Model& live, const EmaConfig& options)
    : live_(live),
      decay_(options.decay.value()),
      warmup_(options.warmup),
      ramp_steps_(options.ramp_steps),
      on_host_(options.on_host) {
  for (const Parameter& row : live.table()) {
    averages_.push_back(row.role == Role::kFrozen ? at::Tensor()
                                                  : empty_like_on(at::kMeta, row.tensor));
  }
  follow_owners();
}

void Ema::follow_owners() {
  floating_ = integer_ = {};
  bool is_sharded = false;
  for (size_t index = 0; const Parameter& row : live_.table()) {
    at::Tensor& average = averages_[index++];
    is_sharded = is_sharded || row.owner.has_value();
    if (!row.is_own) average = empty_like_on(at::kMeta, average);
    if (!row.is_own || !average.defined()) continue;
    if (average.is_meta()) {
      average = empty_like_on(on_host_ ? at::kCPU : row.tensor.device(), average).zero_();
    }
    Pairs& pairs = average.is_floating_point() ? floating_ : integer_;
    pairs.live.push_back(row.tensor);
    pairs.average.push_back(average);
  }
  swap_room_ = on_host_ || is_sharded ? at::empty({largest_chunk_bytes(tensors())}, at::kByte)
                                      : at::Tensor();
}

NamedTensors Ema::tensors() const {
  NamedTensors all;
  for (size_t index = 0; const Parameter& row : live_.table()) {
    const at::Tensor& average = averages_[index++];
    if (average.defined()) all.push_back({.name = row.name, .tensor = average});
  }
  return all;
}

Owners Ema::owners() const {
  Owners found = live_.owners();
  for (auto& entry : found) entry.second.is_sole_holder = true;
  return found;
}

void Ema::swap_values(const at::Tensor& live, const at::Tensor& average) const {
  int64_t first = 0;
  for_each_chunk(
      flat_view(live),
      [&](const at::Tensor& chunk) {
        const at::Tensor own = flat_view(average).narrow(0, first, chunk.numel());
        const at::Tensor kept =
            swap_room_.narrow(0, 0, total_bytes({chunk})).view(chunk.scalar_type());
        kept.copy_(chunk);
        chunk.copy_(own);
        own.copy_(kept);
        first += chunk.numel();
      },
      swap_room_.numel());
}

// NOLINTBEGIN(readability-make-member-function-const): these write through tensor handles
void Ema::swap_with_live() {
  for (const Pairs* pairs : {&floating_, &integer_}) {
    for (size_t i = 0; const at::Tensor& live : pairs->live) {
      const at::Tensor& average = pairs->average[i++];
      if (!swaps_quickly()) {
        swap_values(live, average);
        continue;
      }
      const at::Tensor kept = live.variable_data();
      live.set_data(average);
      average.set_data(kept);
    }
  }
}

void Ema::copy_live() {
  for (const Pairs* pairs : {&floating_, &integer_}) {
    for (size_t i = 0; const at::Tensor& live : pairs->live) {
      flat_view(pairs->average[i++]).copy_(flat_view(live));
    }
  }
}
// NOLINTEND(readability-make-member-function-const)

void Ema::update() {
  const c10::AutoGradMode no_graph(false);
  const double weight = begin_update();
  if (on_host_) {
    for (size_t i = 0; i < floating_.live.size(); ++i) {
      floating_.average[i].lerp_(floating_.live[i].cpu(), weight);
    }
  } else if (!floating_.live.empty()) {
    at::_foreach_lerp_(floating_.average, floating_.live, weight);
  }
  if (!integer_.live.empty()) at::_foreach_copy_(integer_.average, integer_.live);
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
