#include "cairn/models/network.h"

#include "cairn/core/error.h"
#include "cairn/models/layers.h"

namespace cairn {
namespace {

NamedTensors as_named(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors named;
  for (const auto& item : tensors) named.push_back({.name = item.key(), .tensor = item.value()});
  return named;
}

}  // namespace

at::Tensor Network::encode(const at::Tensor& /*images*/) {
  refuse("this model has no latents or embeddings; its class must override `encode`");
}

Tensors Network::run(Function function, const Tensors& inputs) {
  return {function == Function::kEncode ? encode(inputs.front()) : forward(inputs.front())};
}

Tensors Network::convolution_weights() const {
  Tensors weights;
  for (const auto& module : modules(/*include_self=*/false)) {
    if (module->as<ConvImpl>() == nullptr) continue;
    for (const at::Tensor& parameter : module->parameters()) weights.push_back(parameter);
  }
  return weights;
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
