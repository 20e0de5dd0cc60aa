#include "cairn/models/network.h"

namespace cairn {
namespace {

NamedTensors as_named(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors named;
  for (const auto& item : tensors) named.push_back({.name = item.key(), .tensor = item.value()});
  return named;
}

}  // namespace

NamedTensors Network::parameters_by_name() const {
  return as_named(named_parameters());
}

NamedTensors Network::buffers_by_name() const {
  return as_named(named_buffers());
}

void Network::set_modes(const std::function<bool(const std::string&)>& trains) {
  // Parents come before their children, so each module is set last by its own name.
  for (const auto& item : named_modules()) item.value()->train(trains(item.key()));
}

}  // namespace cairn
