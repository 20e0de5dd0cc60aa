#pragma once

#include <list>

#include "cairn/checkpoint/state.h"

namespace cairn {

/// A copy of a run's state in host memory, which another thread can write out while training goes
/// on. Its memory is allocated once.
class Snapshot {
 public:
  static int64_t bytes_for(const StateList& live);

  /// The parts of `live` must outlive it, and keep their tensors.
  explicit Snapshot(const StateList& live);

  /// Copies the live state. No thread may be reading the copy.
  StateList take();

 private:
  struct Copy final : Stateful {
    NamedTensors tensors() const override { return host; }
    Json scalars() const override { return values; }

    StatePart source;
    NamedTensors host;
    Json values;
  };

  std::list<Copy> copies_;
};

}  // namespace cairn
