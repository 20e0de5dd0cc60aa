#include "cairn/data/transforms/normaliser.h"

#include <ATen/ops/tensor.h>

namespace cairn {

Normaliser::Normaliser(const DataConfig& data, int64_t width, at::Device device) {
  const auto along_row = [&](const at::Tensor& rgb) {
    return rgb.repeat({width}).to(device, at::kFloat);
  };
  mean_ = along_row(at::tensor(data.mean, at::kDouble).mul(255));
  gain_ = along_row(at::tensor(data.std, at::kDouble).mul(255).reciprocal());
}

at::Tensor Normaliser::operator()(const at::Tensor& images) const {
  const at::Tensor values = images.to(at::kFloat);
  values.view({-1, mean_.numel()}).sub_(mean_).mul_(gain_);
  return values.permute({0, 3, 1, 2});
}

}  // namespace cairn
