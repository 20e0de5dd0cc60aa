#include "cairn/models/layers.h"

#include <cmath>

#include "cairn/models/buffer_journal.h"

namespace cairn {

ConvImpl::ConvImpl(const ConvShape& shape)
    : Conv2dImpl(torch::nn::Conv2dOptions(shape.in, shape.out, shape.kernel)
                     .stride(shape.stride)
                     .padding(shape.kernel / 2)
                     .groups(shape.groups)
                     .bias(shape.bias)) {
  const int64_t fan_out = shape.kernel * shape.kernel * shape.out / shape.groups;
  weight.detach().normal_(0, std::sqrt(2 / static_cast<double>(fan_out)));
  if (shape.bias) bias.detach().zero_();
}

at::Tensor ConvImpl::forward(const at::Tensor& input) {
  const int64_t stride = options.stride()->front();
  return options.bias() ? kernels::convolve(input, weight, bias, stride, options.groups())
                        : kernels::convolve(input, weight, stride, options.groups());
}

BatchNormImpl::BatchNormImpl(int64_t channels)
    : BatchNormImpl(channels, kBatchNormMomentum, /*eps=*/1e-5) {}

BatchNormImpl::BatchNormImpl(int64_t channels, double momentum, double eps)
    : BatchNorm2dImpl(torch::nn::BatchNorm2dOptions(channels).momentum(momentum).eps(eps)),
      momentum_(momentum) {}

at::Tensor BatchNormImpl::then(Activation activation, const at::Tensor& input,
                               const at::Tensor& residual) {
  if (is_training()) kernels::require_several_values(input);
  const kernels::NormState state{.weight = weight,
                                 .bias = bias,
                                 .running_mean = running_mean,
                                 .running_var = running_var,
                                 .momentum = momentum_,
                                 .eps = options.eps(),
                                 .batches = num_batches_tracked};
  return kernels::batch_norm(input, state, is_training(), activation, residual);
}

at::Tensor BatchNormImpl::end_block(Activation activation, const at::Tensor& input,
                                    const at::Tensor& residual, double drop_chance) {
  if (drop_chance == 0 || !is_training()) return then(activation, input, residual);
  return kernels::activate(drop_path(forward(input), drop_chance, /*training=*/true).add_(residual),
                           activation);
}

at::Tensor drop_path(const at::Tensor& branch, double chance, bool training) {
  if (chance == 0 || !training) return branch;
  std::vector<int64_t> shape(static_cast<size_t>(branch.dim()), 1);
  shape.front() = branch.size(0);
  return branch * at::empty(shape, branch.options()).bernoulli_(1 - chance).div_(1 - chance);
}

}  // namespace cairn
