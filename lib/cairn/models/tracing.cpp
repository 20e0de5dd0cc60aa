#include "cairn/models/tracing.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/tracer.h>

namespace cairn {

void save_trace(Model& model, const at::Tensor& example, const Path& path) {
  // The tracer takes a tensor for a constant only if it needs no gradient.
  for (const NamedTensor& parameter : model.parameters()) parameter.tensor.set_requires_grad(false);
  const auto forward = [&model](const torch::jit::Stack& inputs) {
    return torch::jit::Stack{model.forward(inputs.front().toTensor())};
  };
  const auto unnamed = [](const at::Tensor& /*tensor*/) { return std::string(); };
  const auto graph = torch::jit::tracer::trace({example}, forward, unnamed).first->graph;

  const torch::jit::Module module("Model");
  graph->insertInput(0, "self")->setType(module.type());
  const c10::QualifiedName name(module.type()->name().value(), "forward");
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(name, graph));
  module.save(path.string());
}

}  // namespace cairn
