#pragma once

#include "cairn/data/transforms/normaliser.h"

namespace cairn {

/// Turns a batch of RGB bytes into a model's input on the device, in one kernel where the GPU
/// kernels are on. A batch of floats is taken as normalised already.
class ModelInput {
 public:
  /// `data.image_size` must be resolved.
  ModelInput(const DataConfig& data, at::Device device)
      : normalise_(data, device), mean_(data.mean), deviation_(data.std) {}

  /// The result is channels-last, in fp32 or in the `wanted` type. If `mix` is defined, it holds
  /// the `Mix::numbers()` by which the images are mixed first.
  at::Tensor operator()(const at::Tensor& images, at::ScalarType wanted,
                        const at::Tensor& mix = {}) const;

 private:
  Normaliser normalise_;
  std::vector<double> mean_;
  std::vector<double> deviation_;
};

}  // namespace cairn
