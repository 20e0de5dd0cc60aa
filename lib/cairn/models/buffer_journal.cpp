#include "cairn/models/buffer_journal.h"

#include <cmath>
#include <map>

namespace cairn {

BufferJournal::BufferJournal(const ParameterTable& table) {
  std::map<std::pair<at::ScalarType, double>, std::vector<at::Tensor>> by_kind;
  for (const Parameter& row : table) {
    if (row.retention) by_kind[{row.tensor.scalar_type(), *row.retention}].push_back(row.tensor);
  }
  for (const auto& [kind, tensors] : by_kind) {
    const FlatTensors flat(tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors[i].set_data(flat.views[i].copy_(tensors[i]));
    }
    sections_.push_back({.live = flat.all,
                         .before = flat.all.clone(),
                         .offset = record_size_,
                         .decay = kind.second});
    record_size_ += flat.all.numel();
  }
}

void BufferJournal::begin_step() {
  for (const Section& section : sections_) section.before.copy_(section.live);
}

void BufferJournal::note(int64_t index, int64_t count, const at::Tensor& record) const {
  for (const Section& section : sections_) {
    const double remaining = std::pow(section.decay, count - 1 - index);
    if (remaining == 0) continue;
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
