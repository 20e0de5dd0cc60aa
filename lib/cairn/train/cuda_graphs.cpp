#include "cairn/train/cuda_graphs.h"

#include <ATen/ops/zeros.h>

#include "cairn/device/tensors.h"

namespace cairn {

void CudaGraphCache::record(Device& device, const SampleSource& source, int64_t size, size_t draws,
                            int64_t results, const Passes& passes) {
  Recording made{.batch = source.for_dry_run(device, size),
                 .numbers = at::zeros({static_cast<int64_t>(draws) + 1}, device.where()),
                 .loss = at::zeros({results}, device.where()),
                 .replay = {}};
  for (at::Tensor& part : made.batch) part = part.to(device.where());
  made.replay =
      device.capture([passes, batch = made.batch, numbers = made.numbers, loss = made.loss] {
        const at::Tensor found = passes(batch, numbers.slice(0, 0, -1), numbers[-1]);
        loss.slice(0, 0, found.numel()).copy_(found);
      });
  recordings_[size] = std::move(made);
}

at::Tensor CudaGraphCache::replay(const Batch& batch, std::vector<float> draws,
                                  double factor) const {
  const Recording& recording = recordings_.at(batch.front().size(0));
  for (size_t i = 0; i < batch.size(); ++i) recording.batch[i].copy_(batch[i]);
  draws.push_back(static_cast<float>(factor));
  queue_write(std::as_bytes(std::span(draws)), recording.numbers);
  recording.replay();
  return recording.loss;
}

bool CudaGraphCache::replay_update() const {
  if (update_) update_();
  return has_update();
}

}  // namespace cairn
