#include "cairn/dist/ordered_sync.h"

#include <ATen/ops/add.h>
#include <ATen/ops/zeros.h>
#include <algorithm>

namespace cairn {

OrderedSync::OrderedSync(GradientBuckets& gradients, const at::Tensor& totals, ProcessGroup& group,
                         int64_t ranks)
    : gradients_(gradients),
      group_(group),
      watch_(
          gradients, [this](size_t bucket) { send(parts_[bucket]); }, [this] { add_arrivals(); }) {
  std::vector<at::Tensor> flats;
  for (const auto& bucket : gradients.buckets()) flats.push_back(bucket.flat);
  flats.push_back(totals);
  const at::Tensor room =
      at::zeros({std::ranges::max(flats, {}, &at::Tensor::numel).numel()}, totals.options());
  for (const at::Tensor& flat : flats) {
    const at::Tensor own = flat.view({ranks, -1})[group.rank()];
    parts_.push_back({.flat = flat,
                      .own = own,
                      .sum = at::zeros({own.numel()}, flat.options()),
                      .rows = room.narrow(0, 0, flat.numel()).view({ranks, -1})});
  }
}

void OrderedSync::begin_step(int64_t rounds) {
  gradients_.zero();
  round_ = 0;
  rounds_ = rounds;
}

void OrderedSync::send(const Part& part) {
  add_arrivals();
  arrival_ = group_.all_to_all_async(part.flat, part.rows.flatten());
  under_way_ = &part;
}

void OrderedSync::add_arrivals() {
  if (under_way_ == nullptr) return;
  const Part& part = *std::exchange(under_way_, nullptr);
  std::exchange(arrival_, nullptr)();
  const bool is_last = round_ + 1 == rounds_;
  at::Tensor sum = is_last ? part.own : part.sum;
  // A rank without a micro-batch sent zeros, which change no bit of a sum that began at +0.
  at::Tensor before = round_ == 0 ? part.rows[0] : part.sum;
  for (int64_t rank = round_ == 0 ? 1 : 0; rank < part.rows.size(0); ++rank) {
    before = at::add_out(sum, before, part.rows[rank]);
  }
  if (is_last) {
    gathers_.push_back(group_.all_gather_async(part.flat));
  } else {
    part.flat.zero_();
  }
}

void OrderedSync::end_round(bool failed) {
  watch_.flush(failed);
  send(parts_.back());
  add_arrivals();
  for (const Completion& complete : std::exchange(gathers_, {})) complete();
  ++round_;
}

}  // namespace cairn
