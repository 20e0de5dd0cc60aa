#include "cairn/checkpoint/snapshot.h"

#include <ATen/ops/zeros_like.h>

namespace cairn {

int64_t Snapshot::bytes_for(const StateList& live) {
  int64_t bytes = 0;
  for (const StatePart& part : live) bytes += total_bytes(without_names(part.state->tensors()));
  return bytes;
}

Snapshot::Snapshot(const StateList& live) {
  for (const StatePart& part : live) {
    Copy& copy = copies_.emplace_back();
    copy.source = part;
    copy.host = part.state->tensors();
    // Zeros, so that the system hands over the pages now. The strides stay, which makes `take` a
    // plain copy and leaves the change of layout to the writer.
    for (NamedTensor& named : copy.host) named.tensor = at::zeros_like(named.tensor, at::kCPU);
  }
}

StateList Snapshot::take() {
  StateList taken;
  for (Copy& copy : copies_) {
    const NamedTensors live = copy.source.state->tensors();
    for (size_t i = 0; i < live.size(); ++i) copy.host.at(i).tensor.copy_(live[i].tensor.detach());
    copy.values = copy.source.state->scalars();
    taken.push_back({.name = copy.source.name, .state = &copy});
  }
  return taken;
}

}  // namespace cairn
