#pragma once

#include <string>
#include <vector>

#include "cairn/core/json.h"
#include "cairn/device/tensors.h"

namespace cairn {

/// A part of a run that has to survive a stop.
class Stateful {
 public:
  virtual ~Stateful() = default;

  /// Returns the live tensors, and not copies, because restoring writes into them.
  virtual NamedTensors tensors() const { return {}; }
  /// Returns what is written for `tensors`, which are those above or copies of them. What it adds
  /// is never restored. Any thread may call it.
  virtual NamedTensors for_file(NamedTensors tensors) const { return tensors; }

  /// Returns an object with the rest of the state, or null if there is none.
  virtual Json scalars() const { return nullptr; }
  /// Receives what `scalars` returned when the checkpoint was saved.
  virtual void restore_scalars(const Json& /*saved*/) {}
};

/// One named part of a checkpoint. Its tensors are saved in NAME.safetensors, and its scalars in
/// the manifest under NAME. It does not own the state.
struct StatePart {
  std::string name;
  Stateful* state = nullptr;

  std::string file_name() const { return name + ".safetensors"; }
};

/// Everything that a run saves, in the order of restoring.
using StateList = std::vector<StatePart>;

}  // namespace cairn
