#include "cairn/models/model.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <cmath>

#include "cairn/core/random.h"
#include "cairn/device/device.h"
#include "cairn/models/architectures.h"
#include "cairn/models/buffer_journal.h"

namespace cairn {
namespace {

at::Tensor copy_to(at::Device device, const at::Tensor& values, at::ScalarType type,
                   bool keeps_strides) {
  const auto layout =
      values.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
  at::Tensor placed = at::empty_like(values, values.options().device(device).dtype(type),
                                     keeps_strides ? at::MemoryFormat::Preserve : layout);
  copy_from_host(values, placed);
  return placed;
}

NamedTensors rows_where(const ParameterTable& table, bool is_frozen) {
  NamedTensors found;
  for (const Parameter& row : table) {
    if ((row.role == Role::kFrozen) == is_frozen) {
      found.push_back({.name = row.name, .tensor = row.tensor});
    }
  }
  return found;
}

std::string choose_head(const Config& config, const Trainable& network,
                        const NamedTensors& parameters) {
  if (std::ranges::none_of(parameters, &at::Tensor::requires_grad, &NamedTensor::tensor)) {
    config.refuse_key("model.name", "names a model with no parameters to train");
  }
  std::string head = config.model.head.value_or(network.head_module());
  require_module(config, "model.head", head, parameters);
  return head;
}

/// Returns the name up to the last number among its first three parts, as "layer1.0", or "".
std::string block_of(const std::string& name) {
  size_t length = 0;
  for (size_t start = 0, part = 0; part < 3; ++part) {
    const size_t end = name.find('.', start);
    if (end == std::string::npos) break;
    if (parse_integer(name.substr(start, end - start))) length = end;
    start = end + 1;
  }
  return name.substr(0, length);
}

/// Returns the layer of each parameter, counted from the input.
std::vector<int64_t> number_layers(const NamedTensors& parameters, const ModuleTraits& traits) {
  std::vector<int64_t> layers;
  int64_t layer = 0;
  std::string current = block_of(parameters.front().name);
  for (const NamedTensor& parameter : parameters) {
    // As in timm, a transformer's last normalisation belongs to its last block.
    const std::string block = block_of(parameter.name);
    if (!parameter.name.starts_with("norm.") && std::exchange(current, block) != block) ++layer;
    const auto given = traits.layers.find(parameter.name);
    layers.push_back(given == traits.layers.end() ? layer : given->second);
  }
  return layers;
}

std::optional<double> retention_of(const NamedTensor& buffer, const ModuleTraits& traits) {
  if (buffer.tensor.scalar_type() == at::kBool) return std::nullopt;  // A mask.
  const auto found = traits.decays.find(buffer.name);
  if (found != traits.decays.end()) return found->second;
  return buffer.tensor.is_floating_point() ? 1 - kBatchNormMomentum : 1;
}

}  // namespace

bool is_within_module(std::string_view name, std::string_view module) {
  return name.starts_with(module) && (name.size() == module.size() || name[module.size()] == '.');
}

void require_module(const Config& config, const char* key, const std::string& module,
                    const NamedTensors& parameters) {
  std::vector<std::string> outermost;
  for (const NamedTensor& parameter : parameters) {
    if (is_within_module(parameter.name, module)) return;
    const std::string name = parameter.name.substr(0, parameter.name.find('.'));
    if (outermost.empty() || outermost.back() != name) outermost.push_back(name);
  }
  config.refuse_key(key, "names ", in_quotes(module), ", which this model lacks; ",
                    suggest(module, outermost));
}

Model::Model(const Config& config, int64_t classes, at::Device device) {
  seed_cpu_random(random_key(config.seed, Purpose::kInitialWeights));
  network_ = find_architecture(config).build(config, classes);
  network_->set_activation_checkpointing(config.memory.activation_checkpointing == true);
  traits_ = network_->module_traits();
  parameters_ = place(network_->parameters_by_name(), device);
  buffers_ = place(network_->buffers_by_name(), device);
  for (const at::Tensor& constant : traits_.constants) constant.set_data(constant.to(device));
  casts_.emplace(network_->convolution_weights());
  head_ = choose_head(config, *network_, parameters_);
  make_table();
  place_in_buckets(table_, std::llround(std::ceil(config.dist.bucket_mb * (1 << 20))));
}

NamedTensors Model::place(NamedTensors tensors, at::Device device) const {
  for (const auto& [name, tensor] : tensors) {
    const auto frozen = traits_.frozen.find(name);
    if (frozen == traits_.frozen.end()) {
      const auto type = tensor.is_floating_point() ? at::kFloat : tensor.scalar_type();
      tensor.set_data(copy_to(device, tensor.detach(), type, traits_.keeps_strides));
    } else {
      tensor.set_data(
          copy_to(device, frozen->second(), tensor.scalar_type(), traits_.keeps_strides));
    }
  }
  return tensors;
}

void Model::make_table() {
  const std::vector<std::string> undecayed = network_->no_weight_decay();
  const std::vector<int64_t> layers = number_layers(parameters_, traits_);
  const int64_t last_layer = std::ranges::max(layers);
  for (const auto& [name, tensor] : parameters_) {
    table_.push_back({.name = name,
                      .tensor = tensor,
                      .role = tensor.requires_grad() ? Role::kTrained : Role::kIdle,
                      .in_backbone = !is_within_module(name, head_),
                      .decays = tensor.dim() > 1 && !name.ends_with(".bias") &&
                                std::ranges::count(undecayed, name) == 0,
                      .layers_to_head = last_layer - layers[table_.size()]});
  }
  for (const NamedTensor& buffer : buffers_) {
    table_.push_back({.name = buffer.name,
                      .tensor = buffer.tensor,
                      .role = Role::kBuffer,
                      .in_backbone = !is_within_module(buffer.name, head_),
                      .retention = retention_of(buffer, traits_)});
  }
  for (Parameter& row : table_) {
    if (traits_.frozen.contains(row.name)) row.role = Role::kFrozen;
  }
}

Tensors Model::run(Function function, const Tensors& inputs) {
  std::optional<kernels::WeightCasts::Scope> casts;
  if (function == Function::kForward) casts.emplace(casts_.value());
  return network_->run(function, inputs);
}

at::ScalarType Model::input_type() const {
  const c10::DeviceType device = parameters_.front().tensor.device().type();
  return network_->begins_with_convolution() && at::autocast::is_autocast_enabled(device)
             ? at::autocast::get_autocast_dtype(device)
             : at::kFloat;
}

void Model::set_training(bool training) {
  if (training_ == training) return;
  training_ = training;
  // The network itself stays in training mode, for a dropout before its head.
  network_->set_modes([&](const std::string& module) {
    return training && (!frozen_ || module.empty() || is_within_module(module, head_));
  });
}

void Model::set_frozen(bool frozen) {
  if (frozen_ == frozen) return;
  frozen_ = frozen;
  training_.reset();
  for (const Parameter& row : table_) {
    if (row.is_trained() && row.in_backbone) row.tensor.set_requires_grad(!frozen);
  }
}

bool Model::has_batch_norm() const {
  return std::ranges::any_of(table_, [](const Parameter& row) {
    return row.retention && row.name.ends_with("running_mean");
  });
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const NamedTensor& parameter : parameters_) count += parameter.tensor.numel();
  return count;
}

NamedTensors Model::for_file(NamedTensors tensors) const {
  tensors.insert(tensors.end(), traits_.fixed.begin(), traits_.fixed.end());
  for (const auto& [alias, name] : traits_.aliases) {
    const auto tied = std::ranges::find(tensors, name, &NamedTensor::name);
    if (tied != tensors.end()) tensors.push_back({.name = alias, .tensor = tied->tensor});
  }
  return tensors;
}

NamedTensors Model::tensors() const {
  return rows_where(table_, /*is_frozen=*/false);
}

Owners Model::owners() const {
  Owners found;
  for (const Parameter& row : table_) {
    if (row.owner) found[row.name].rank = *row.owner;
  }

  return found;
}

NamedTensors Model::frozen_tensors() const {
  return rows_where(table_, /*is_frozen=*/true);
}

NamedTensors Model::state_dict() const {
  NamedTensors all = parameters_;
  all.insert(all.end(), buffers_.begin(), buffers_.end());
  return for_file(std::move(all));
}

Json Model::scalars() const {
  return traits_.frozen.empty() ? Json() : Json{{"frozen", traits_.frozen.size()}};
}

}  // namespace cairn
