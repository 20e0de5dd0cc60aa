#include "cairn/optim/optimizer.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>

namespace cairn {

Optimizer::Optimizer(const NamedTensors& parameters, OptimizerConfig config,
                     std::vector<Slot> slots)
    : config_(std::move(config)), slots_(std::move(slots)), groups_(2) {
  groups_[1].weight_decay = config_.weight_decay;
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.requires_grad()) continue;
    ParameterGroup& group = groups_[parameter.dim() <= 1 || name.ends_with(".bias") ? 0 : 1];
    group.names.push_back(name);
    group.parameters.push_back(parameter);
    group.gradients.push_back(parameter.grad());
    group.slots.resize(slots_.size());
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      group.slots[slot].push_back(
          at::empty_strided(parameter.sizes(), parameter.strides(), parameter.options())
              .fill_(slots_[slot].initial_value));
    }
  }
  std::erase_if(groups_, [](const ParameterGroup& group) { return group.names.empty(); });
  check_strides();
}

void Optimizer::step(double lr) {
  const c10::AutoGradMode no_graph(false);
  ++updates_;
  for (const ParameterGroup& group : groups_) update(group, lr);
}

void Optimizer::check_strides() const {
  for (const ParameterGroup& group : groups_) {
    for (size_t i = 0; i < group.names.size(); ++i) {
      const at::Tensor& parameter = group.parameters[i];
      bool alike = group.gradients[i].defined() && parameter.grad().is_same(group.gradients[i]) &&
                   group.gradients[i].strides() == parameter.strides();
      for (const auto& slot : group.slots) {
        alike = alike && slot[i].strides() == parameter.strides();
      }
      if (!alike) fail(group.names[i], ": its gradient or optimizer state is laid out differently");
    }
  }
}

NamedTensors Optimizer::tensors() const {
  NamedTensors all;
  for (const ParameterGroup& group : groups_) {
    for (size_t i = 0; i < group.names.size(); ++i) {
      for (size_t slot = 0; slot < slots_.size(); ++slot) {
        all.push_back(
            {.name = cat(group.names[i], ".", slots_[slot].name), .tensor = group.slots[slot][i]});
      }
    }
  }
  return all;
}

}  // namespace cairn
