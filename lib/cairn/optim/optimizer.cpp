#include "cairn/optim/optimizer.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <tuple>

namespace cairn {

Optimizer::Optimizer(const Model& model, OptimizerOptions options,
                     const std::function<std::vector<Slot>(const at::Tensor&)>& slots_for)
    : model_(model), options_(std::move(options)) {
  const ParameterTable& table = model.table();
  for (size_t row = 0; row < table.size(); ++row) {
    if (!table[row].is_trained()) continue;
    const at::Tensor& parameter = table[row].tensor;
    const std::vector<Slot> slots = slots_for(parameter);
    ParameterGroup& group = group_for(table[row], slots);
    group.rows.push_back(row);
    group.parameters.push_back(parameter);
    group.gradients.push_back(parameter.grad());
    group.slots.resize(slots.size());
    for (auto& slot : group.slots) slot.push_back(empty_like_on(at::kMeta, parameter));
  }
  follow_owners();
  check_strides();
}

void Optimizer::follow_owners() {
  own_groups_.clear();
  for (ParameterGroup& group : groups_) {
    ParameterGroup own = group;
    own.rows = {};
    own.parameters = own.gradients = {};
    own.slots.assign(group.slots.size(), {});
    for (size_t i = 0; i < group.rows.size(); ++i) {
      const Parameter& row = model_.table()[group.rows[i]];
      for (size_t slot = 0; slot < group.slots.size(); ++slot) {
        at::Tensor& state = group.slots[slot][i];
        if (!row.is_own) {
          state = empty_like_on(at::kMeta, state);
          continue;
        }
        if (state.is_meta()) {
          state =
              empty_like_on(row.tensor.device(), state).fill_(group.slot_kinds[slot].initial_value);
        }
        own.slots[slot].push_back(state);
      }
      if (!row.is_own) continue;
      own.rows.push_back(group.rows[i]);
      own.parameters.push_back(group.parameters[i]);
      own.gradients.push_back(group.gradients[i]);
    }
    if (!own.rows.empty()) own_groups_.push_back(std::move(own));
  }
}

Optimizer::ParameterGroup& Optimizer::group_for(const Parameter& row,
                                                const std::vector<Slot>& slots) {
  ParameterGroup wanted;
  wanted.slot_kinds = slots;
  wanted.weight_decay = row.decays ? options_.weight_decay : 0;
  wanted.in_backbone = row.in_backbone;
  wanted.lr_scale = wanted.in_backbone ? options_.backbone_lr_scale : 1;
  for (const auto& [module, scale] : options_.lr_scales) {  // A module comes before its parts.
    if (is_within_module(row.name, module)) wanted.lr_scale = scale;
  }
  wanted.lr_scale *= std::pow(options_.layer_decay, row.layers_to_head);
  if (row.name.ends_with(".bias")) wanted.warmup_extra_lr = options_.warmup_extra_bias_lr;
  const auto settings = [](const ParameterGroup& group) {
    return std::tuple(group.weight_decay, group.lr_scale, group.in_backbone, group.warmup_extra_lr,
                      group.slot_kinds);
  };
  const auto found = std::ranges::find(groups_, settings(wanted), settings);
  return found == groups_.end() ? groups_.emplace_back(std::move(wanted)) : *found;
}

void Optimizer::count_step() {
  ++updates_;
  if (model_.is_frozen()) ++frozen_updates_;
}

void Optimizer::step(double lr) {
  const c10::AutoGradMode no_graph(false);
  count_step();
  std::vector<at::Tensor> gradients;
  for (const ParameterGroup& group : groups_) {
    if (!is_frozen(group)) std::ranges::copy(group.gradients, std::back_inserter(gradients));
  }
  if (!gradients.empty()) before_updates(gradients);
  for (const ParameterGroup& group : own_groups_) {
    if (!is_frozen(group)) update(group, rate_of(group, lr));
  }
}

std::vector<std::pair<size_t, kernels::UpdatedTensor>> Optimizer::flat_tensors() const {
  const grid::Method method = flat_rule().value().method;
  // RMSpropTF names its mean square first, and the others their momentum.
  const size_t momenta = method == grid::Method::kRmsPropTf ? 1 : 0;
  std::vector<std::pair<size_t, kernels::UpdatedTensor>> tensors;
  for (const ParameterGroup& group : groups_) {
    for (size_t i = 0; i < group.parameters.size(); ++i) {
      const bool is_own = model_.table()[group.rows[i]].is_own;
      tensors.emplace_back(
          group.rows[i],
          kernels::UpdatedTensor{
              .weights = group.parameters[i],
              .gradients = group.gradients[i],
              .momenta = is_own && method != grid::Method::kPlainSgd ? group.slots[momenta][i]
                                                                     : at::Tensor(),
              .squares =
                  is_own && group.slots.size() > 1 ? group.slots[1 - momenta][i] : at::Tensor(),
              .averages = {},
              .group = static_cast<int>(&group - groups_.data())});
    }
  }
  return tensors;
}

std::vector<grid::GroupStep> Optimizer::begin_flat_step(double lr) {
  count_step();
  std::vector<grid::GroupStep> steps;
  for (const ParameterGroup& group : groups_) {
    grid::GroupStep& step = steps.emplace_back();
    if (is_frozen(group)) continue;
    const auto correction = [&](size_t beta) {
      return 1 - std::pow(options_.betas.at(beta), updates_of(group));
    };
    step = {.optimizes = 1,
            .lr = static_cast<float>(rate_of(group, lr)),
            .weight_decay = static_cast<float>(group.weight_decay),
            .step_size = static_cast<float>(rate_of(group, lr) / correction(0)),
            .root_factor = static_cast<float>(1 / std::sqrt(correction(1))),
            .extra_momentum = static_cast<float>(extra_momentum())};
  }
  return steps;
}

Json Optimizer::scalars() const {
  Json scalars = {{"updates", updates_}};
  if (frozen_updates_ > 0) scalars["frozen_updates"] = frozen_updates_;
  return scalars;
}

void Optimizer::restore_scalars(const Json& saved) {
  saved.at("updates").get_to(updates_);
  frozen_updates_ = saved.value("frozen_updates", int64_t{0});
}

void Optimizer::check_strides() const {
  for (const ParameterGroup& group : groups_) {
    for (size_t i = 0; i < group.rows.size(); ++i) {
      const at::Tensor& parameter = group.parameters[i];
      bool alike = group.gradients[i].defined() && parameter.grad().is_same(group.gradients[i]) &&
                   group.gradients[i].strides() == parameter.strides();
      for (const auto& slot : group.slots) {
        alike = alike && slot[i].strides() == parameter.strides();
      }
      if (!alike) {
        fail(model_.table()[group.rows[i]].name,
             ": its gradient or optimizer state is laid out differently");
      }
    }
  }
}

Owners Optimizer::owners() const {
  Owners found;
  for (const ParameterGroup& group : groups_) {
    for (const size_t index : group.rows) {
      const Parameter& row = model_.table()[index];
      if (!row.owner) continue;
      for (const Slot& slot : group.slot_kinds) {
        found[cat(row.name, ".", slot.name)] = {.rank = *row.owner, .is_sole_holder = true};
      }
    }
  }
  return found;
}

NamedTensors Optimizer::tensors() const {
  NamedTensors all;
  for (const ParameterGroup& group : groups_) {
    for (size_t i = 0; i < group.rows.size(); ++i) {
      for (size_t slot = 0; slot < group.slots.size(); ++slot) {
        all.push_back(
            {.name = cat(model_.table()[group.rows[i]].name, ".", group.slot_kinds[slot].name),
             .tensor = group.slots[slot][i]});
      }
    }
  }
  return all;
}

}  // namespace cairn
