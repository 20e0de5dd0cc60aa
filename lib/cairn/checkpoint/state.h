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

  /// The live tensors, and not copies: restoring writes into them.
  virtual NamedTensors tensors() const { return {}; }

  /// An object, or null if there are none.
  virtual Json scalars() const { return nullptr; }
  virtual void restore_scalars(const Json& /*saved*/) {}
};

/// Its tensors are saved in NAME.safetensors, and its scalars in the manifest under NAME.
struct StatePart {
  std::string name;
  Stateful* state = nullptr;

  std::string file_name() const { return name + ".safetensors"; }
};

/// Everything that a run saves, in the order of restoring.
using StateList = std::vector<StatePart>;

}  // namespace cairn
