#include "cairn/models/network.h"

#include "cairn/core/error.h"

namespace cairn {
namespace {

NamedTensors as_named(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors named;
  for (const auto& item : tensors) named.push_back({.name = item.key(), .tensor = item.value()});
  return named;
}

}  // namespace

at::Tensor Network::encode(const at::Tensor& /*images*/) {
  refuse("this model has no latents; its class must override `encode`");
}

at::Tensor Network::own_loss(const std::vector<at::Tensor>& /*outputs*/,
                             const at::Tensor& /*targets*/) {
  refuse("this model has no loss; its class must override `own_loss`");
}

std::string Network::head_module() const {
  const std::string last = parameters_by_name().back().name;
  return last.substr(0, last.rfind('.'));
}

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
