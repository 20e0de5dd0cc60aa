#pragma once

#include <map>
#include <optional>

#include "cairn/device/tensors.h"

namespace cairn {

/// What sets a network apart from a plain one, as it may a module from Python.
struct ModuleTraits {
  /// Makes a buffer that never changes one of `fixed`, if a run's state could not hold it: a mask
  /// with infinities, or an empty tensor. Returns whether it did.
  bool keep_apart(const std::string& name, const at::Tensor& buffer) {
    if (buffer.numel() > 0 && is_finite(buffer.contiguous())) return false;
    fixed.push_back({.name = name, .tensor = buffer.clone()});
    constants.push_back(buffer);
    return true;
  }

  /// The other names of tied tensors, each with the name under which the network lists it.
  std::map<std::string, std::string> aliases;
  /// Entries of the `state_dict` that are saved as they are here, and are never restored.
  NamedTensors fixed;
  /// The frozen tensors, which are empty until the model has given them what these return.
  std::map<std::string, std::function<at::Tensor()>> frozen;
  /// Tensors that are not saved, but must be on the network's device.
  std::vector<at::Tensor> constants;
  /// For a buffer, the share of its old value that a forward pass leaves, or nothing if it never
  /// changes. One that is not listed is taken for a statistic or a counter of Cairn's BatchNorm.
  std::map<std::string, std::optional<double>> decays;
  /// The number of each parameter's layer, counted from the input, if the module says.
  std::map<std::string, int64_t> layers;
  /// The part of the head that depends on the classes, if the rest of the head does not.
  std::string class_module;
  /// Whether its tensors stay in their own layout, and do not become channels-last.
  bool keeps_strides = false;
  /// Why no new run may train it, if that is so.
  std::string flaw;
};

}  // namespace cairn
