#pragma once

#include <map>
#include <string>
#include <vector>

#include "cairn/core/json.h"
#include "cairn/device/tensors.h"

namespace cairn {

/// The rank that updates a tensor of a sharded state.
struct Owner {
  int rank = 0;
  /// Whether it alone has the values. The other ranks then have the tensor on the meta device.
  bool is_sole_holder = false;
};
/// By the tensors' names. A tensor that is not listed has the default.
using Owners = std::map<std::string, Owner>;

/// A part of a run that has to survive a stop.
class Stateful {
 public:
  virtual ~Stateful() = default;

  /// Returns the live tensors, and not copies, because restoring writes into them.
  virtual NamedTensors tensors() const { return {}; }
  /// Returns what is written for `tensors`, which are those above or copies of them. What it adds
  /// is never restored. Any thread may call it.
  virtual NamedTensors for_file(NamedTensors tensors) const { return tensors; }

  /// It is empty unless the state is sharded. Any thread may call it.
  virtual Owners owners() const { return {}; }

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
