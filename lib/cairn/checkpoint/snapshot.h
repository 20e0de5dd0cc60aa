#pragma once

#include <list>

#include "cairn/checkpoint/savers.h"
#include "cairn/device/device.h"

namespace cairn {

/// A copy in host memory of the tensors that one rank saves, which another thread can write out
/// while training goes on. It has the others on the meta device. Its memory is allocated once.
class Snapshot {
 public:
  static int64_t bytes_for(const StateList& live, const Savers& savers, int rank);

  /// The parts of `live` must outlive it, and keep their tensors.
  /// With `pinned`, it uses the device's staging buffers, and `take` does not wait for the copy.
  Snapshot(const StateList& live, const Savers& savers, int rank, Device& device, bool pinned);

  /// Copies the live state. No thread may be reading the copy. Any thread may call the result,
  /// which waits until the copy is whole.
  std::function<StateList()> take();

 private:
  struct Copy final : Stateful {
    NamedTensors tensors() const override { return host; }
    NamedTensors for_file(NamedTensors copies) const override {
      return source.state->for_file(std::move(copies));
    }
    Owners owners() const override { return source.state->owners(); }
    Json scalars() const override { return values; }

    StatePart source;
    NamedTensors host;
    Json values;
  };

  Device& device_;
  bool pinned_;
  std::list<Copy> copies_;
};

}  // namespace cairn
