#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cairn {

/// A named tensor that a model from Python takes. The sizes are one sample's.
struct TensorDescription {
  std::string name;
  std::string type;            ///< As PyTorch calls it, such as "float32".
  std::vector<int64_t> sizes;  ///< Those of the example.
  /// The sizes for which the model's graphs hold. They are equal where a size does not vary.
  std::vector<int64_t> least;
  std::vector<int64_t> most;
  /// Whether the predictions depend on it, as they do not on a label.
  bool is_for_prediction = true;

  bool varies() const { return least != most; }
};

}  // namespace cairn
