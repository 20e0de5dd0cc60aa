#include "cairn/models/model.h"

#include "cairn/core/random.h"
#include "cairn/device/device.h"
#include "cairn/models/architectures.h"
#include "cairn/models/network.h"

namespace cairn {
namespace {

NamedTensors move_to(at::Device device,
                     const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors moved;
  for (const auto& item : tensors) {
    const at::Tensor values = item.value().detach();
    const auto layout =
        values.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
    const at::Tensor placed = at::empty(values.sizes(), values.options().device(device), layout);
    copy_from_host(values, placed);
    item.value().set_data(placed);
    moved.push_back({.name = item.key(), .tensor = item.value()});
  }
  return moved;
}

}  // namespace

Model::Model(const Config& config, int64_t classes, at::Device device) {
  seed_cpu_random(random_key(config.seed, Purpose::kInitialWeights));
  network_ = find_architecture(config).build(config.model, classes);
  network_->set_activation_checkpointing(config.memory.activation_checkpointing);
  parameters_ = move_to(device, network_->named_parameters());
  buffers_ = move_to(device, network_->named_buffers());
}

at::Tensor Model::forward(const at::Tensor& images) {
  return network_->forward(images);
}

void Model::set_training(bool training) {
  if (network_->is_training() != training) network_->train(training);
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const NamedTensor& parameter : parameters_) count += parameter.tensor.numel();
  return count;
}

NamedTensors Model::tensors() const {
  NamedTensors all = parameters_;
  all.insert(all.end(), buffers_.begin(), buffers_.end());
  return all;
}

}  // namespace cairn
