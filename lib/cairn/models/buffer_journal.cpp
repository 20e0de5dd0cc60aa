#include "cairn/models/buffer_journal.h"

#include <cmath>
#include <map>

namespace cairn {

BufferJournal::BufferJournal(const NamedTensors& buffers) {
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  for (const NamedTensor& buffer : buffers) {
    if (buffer.tensor.scalar_type() == at::kBool) continue;  // A mask, which does not change.
    by_type[buffer.tensor.scalar_type()].push_back(buffer.tensor);
  }
  for (const auto& [type, tensors] : by_type) {
    const FlatTensors flat(tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors[i].set_data(flat.views[i].copy_(tensors[i]));
    }
    sections_.push_back({.live = flat.all, .before = flat.all.clone(), .offset = record_size_});
    record_size_ += flat.all.numel();
  }
}

void BufferJournal::begin_step() {
  for (const Section& section : sections_) section.before.copy_(section.live);
}

void BufferJournal::note(int64_t index, int64_t count, const at::Tensor& record) const {
  const double remaining = std::pow(1 - kBatchNormMomentum, count - 1 - index);
  for (const Section& section : sections_) {
    const at::Tensor change = section.live.sub(section.before);
    // Rounded before it is added, as it is when another rank does the adding.
    if (change.is_floating_point()) change.mul_(remaining);
    section.part_of(record).add_(change);
  }
}

void BufferJournal::undo() {
  for (const Section& section : sections_) section.live.copy_(section.before);
}

void BufferJournal::commit(const at::Tensor& record) {
  for (const Section& section : sections_) {
    section.live.add_(section.part_of(record).to(section.live.scalar_type()));
  }
}

}  // namespace cairn
