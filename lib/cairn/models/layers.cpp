#include "cairn/models/layers.h"

#include <cmath>

#include "cairn/core/error.h"
#include "cairn/models/buffer_journal.h"

namespace cairn {

torch::nn::Conv2d make_conv(const ConvShape& shape) {
  torch::nn::Conv2d conv(torch::nn::Conv2dOptions(shape.in, shape.out, shape.kernel)
                             .stride(shape.stride)
                             .padding(shape.kernel / 2)
                             .groups(shape.groups)
                             .bias(shape.bias));
  const int64_t fan_out = shape.kernel * shape.kernel * shape.out / shape.groups;
  conv->weight.detach().normal_(0, std::sqrt(2 / static_cast<double>(fan_out)));
  if (shape.bias) conv->bias.detach().zero_();
  return conv;
}

BatchNormImpl::BatchNormImpl(int64_t channels)
    : BatchNorm2dImpl(torch::nn::BatchNorm2dOptions(channels).momentum(kBatchNormMomentum)) {}

at::Tensor BatchNormImpl::forward(const at::Tensor& input) {
  if (is_training() && input.numel() == input.size(1)) {
    refuse("BatchNorm cannot train on one value per channel, which a micro-batch of one image ",
           "comes to at this size; raise train.micro_batch, train.global_batch or data.image_size");
  }
  return BatchNorm2dImpl::forward(input);
}

at::Tensor drop_path(const at::Tensor& branch, double chance, bool training) {
  if (chance == 0 || !training) return branch;
  std::vector<int64_t> shape(static_cast<size_t>(branch.dim()), 1);
  shape.front() = branch.size(0);
  return branch * at::empty(shape, branch.options()).bernoulli_(1 - chance).div_(1 - chance);
}

at::Tensor global_average(const at::Tensor& features) {
  return at::adaptive_avg_pool2d(features, {1, 1});
}

}  // namespace cairn
