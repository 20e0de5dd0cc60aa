#pragma once

#include <memory>

#include "cairn/checkpoint/state.h"
#include "cairn/config/config.h"

namespace cairn {

class Network;

/// A network on its device, in channels-last. It keeps `torch::nn`, which is slow to compile, out
/// of the other folders.
class Model final : public Stateful {
 public:
  /// The initial weights follow from `config.seed`, whatever the device.
  Model(const Config& config, int64_t classes, at::Device device);

  at::Tensor forward(const at::Tensor& images);
  void set_training(bool training);

  const NamedTensors& parameters() const { return parameters_; }
  const NamedTensors& buffers() const { return buffers_; }
  int64_t parameter_count() const;

  /// The parameters, then the buffers.
  NamedTensors tensors() const override;

 private:
  std::shared_ptr<Network> network_;
  NamedTensors parameters_;
  NamedTensors buffers_;
};

}  // namespace cairn
