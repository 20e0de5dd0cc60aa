#include "cairn/dist/ordered_sync.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

namespace cairn {

OrderedSync::OrderedSync(GradientBuckets& gradients, const at::Tensor& totals, ProcessGroup& group,
                         int64_t ranks)
    : gradients_(gradients), group_(group) {
  std::vector<at::Tensor> flats{totals};
  for (const auto& bucket : gradients.buckets()) flats.push_back(bucket.flat);
  const int64_t longest = std::ranges::max(flats, {}, &at::Tensor::numel).numel();
  const at::Tensor room = at::zeros({longest + ranks}, totals.options());
  for (const at::Tensor& flat : flats) {
    Part& part = parts_.emplace_back();
    part.flat = flat;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      part.slices.push_back(flat.numel() / ranks + (rank < flat.numel() % ranks ? 1 : 0));
    }
    const int64_t own = part.slices[static_cast<size_t>(group.rank())];
    part.copies.assign(static_cast<size_t>(ranks), own);
    part.sum = at::zeros({own}, flat.options());
    part.rows = room.narrow(0, 0, ranks * own).view({ranks, own});
  }
}

void OrderedSync::begin_step() {
  gradients_.zero();
  for (const Part& part : parts_) part.sum.zero_();
}

void OrderedSync::add_round(const Part& part) {
  group_.all_to_all(part.flat, part.slices, part.rows.flatten(), part.copies);
  // A rank without a micro-batch sent zeros, which change no bit of a sum that began at +0.
  for (int64_t rank = 0; rank < part.rows.size(0); ++rank) part.sum.add_(part.rows[rank]);
}

void OrderedSync::next_round() {
  for (const Part& part : parts_) {
    add_round(part);
    part.flat.zero_();
  }
}

void OrderedSync::finish_step(bool failed) {
  if (failed) gradients_.zero();
  for (const Part& part : parts_) {
    add_round(part);
    // An all-gather, but c10d's takes memory of its own, and equal slices only.
    part.rows.copy_(part.sum);
    group_.all_to_all(part.rows.flatten(), part.copies, part.flat, part.slices);
  }
}

}  // namespace cairn
