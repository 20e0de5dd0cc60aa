#pragma once

#include <torch/nn/module.h>

namespace cairn {

/// An architecture. Its submodules' names make the tensor names in a checkpoint.
class Network : public torch::nn::Module {
 public:
  virtual at::Tensor forward(const at::Tensor& images) = 0;
};

}  // namespace cairn
