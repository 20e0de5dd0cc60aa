#include "cairn/train/captured_passes.h"

#include <ATen/ops/zeros.h>

namespace cairn {

void CapturedPasses::record(Device& device, const SampleSource& source, int64_t size,
                            const Passes& passes) {
  Recording made{.batch = source.allocate(device, size),
                 .factor = at::zeros({}, device.where()),
                 .loss = at::zeros({}, device.where()),
                 .replay = {}};
  for (at::Tensor& part : made.batch) part = part.zero_().to(device.where());
  made.replay = device.capture([passes, batch = made.batch, factor = made.factor,
                                loss = made.loss] { loss.copy_(passes(batch, factor)); });
  recordings_[size] = std::move(made);
}

at::Tensor CapturedPasses::replay(const Batch& batch, double factor) const {
  const Recording& recording = recordings_.at(batch.front().size(0));
  for (size_t i = 0; i < batch.size(); ++i) recording.batch[i].copy_(batch[i]);
  recording.factor.fill_(factor);
  recording.replay();
  return recording.loss;
}

}  // namespace cairn
