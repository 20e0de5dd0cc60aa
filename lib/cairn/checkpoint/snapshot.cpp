#include "cairn/checkpoint/snapshot.h"

#include <ATen/ops/empty.h>

namespace cairn {

int64_t Snapshot::bytes_for(const StateList& live, const Savers& savers, int rank) {
  int64_t bytes = 0;
  for (const StatePart& part : live) {
    for (const NamedTensor& named : part.state->tensors()) {
      if (savers.of(part, named.name) == rank) bytes += total_bytes({named.tensor});
    }
  }
  return bytes;
}

Snapshot::Snapshot(const StateList& live, const Savers& savers, int rank, Device& device,
                   bool pinned)
    : device_(device), pinned_(pinned) {
  for (const StatePart& part : live) {
    Copy& copy = copies_.emplace_back();
    copy.source = part;
    copy.host = part.state->tensors();

    // Zeros, so that the system hands over the pages now. The strides stay, which makes `take` a
    // plain copy and leaves the change of layout to the writer.
    for (NamedTensor& named : copy.host) {
      const at::Tensor& like = named.tensor;
      if (savers.of(part, named.name) != rank) {
        named.tensor = empty_like_on(at::kMeta, like);
        continue;
      }
      const at::Tensor flat = pinned ? device.staging_buffer({like.numel()}, like.scalar_type())
                                     : at::empty({like.numel()}, like.scalar_type());
      named.tensor = flat.zero_().as_strided(like.sizes(), like.strides());
    }
  }
}

std::function<StateList()> Snapshot::take() {
  StateList taken;
  std::vector<at::Tensor> from;
  std::vector<at::Tensor> to;
  for (Copy& copy : copies_) {
    const NamedTensors live = copy.source.state->tensors();
    for (size_t i = 0; i < live.size(); ++i) {
      if (copy.host[i].tensor.is_meta()) continue;
      from.push_back(flat_view(live[i].tensor));
      to.push_back(flat_view(copy.host[i].tensor));
    }
    copy.values = copy.source.state->scalars();
    taken.push_back({.name = copy.source.name, .state = &copy});
  }
  // The base class's is a plain copy.
  return [taken, wait = pinned_ ? device_.download(from, to) : device_.Device::download(from, to),
          &device = device_] {
    device.bind_thread();
    wait();
    return taken;
  };
}

}  // namespace cairn
