#pragma once

#include <ATen/core/Tensor.h>

#include "cairn/config/config.h"

namespace cairn {

/// Turns 8-bit images into a model's input on the device, so that a quarter as much is uploaded.
class Normaliser {
 public:
  /// `data.image_size` must be resolved.
  Normaliser(const DataConfig& data, at::Device device)
      : Normaliser(data, data.image_width(), device) {}
  Normaliser(const DataConfig& data, int64_t width, at::Device device);

  /// From bytes of shape N x H x W x 3 to channels-last floats of shape N x 3 x H x W.
  at::Tensor operator()(const at::Tensor& images) const;

 private:
  // One value for each byte of a row. Broadcasting three values would not vectorise.
  at::Tensor mean_;
  at::Tensor gain_;
};

}  // namespace cairn
