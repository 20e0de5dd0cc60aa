#include "cairn/optim/clipping.h"

#include <ATen/ops/linalg_vector_norm.h>

#include <numeric>

namespace cairn {
namespace {

/// The norm of each output's weights, or of the whole tensor if it has one dimension.
at::Tensor unit_norms(const at::Tensor& tensor) {
  if (tensor.dim() <= 1) return at::linalg_vector_norm(tensor);
  std::vector<int64_t> others(static_cast<size_t>(tensor.dim() - 1));
  std::iota(others.begin(), others.end(), 1);
  return at::linalg_vector_norm(tensor, 2, others, /*keepdim=*/true);
}

}  // namespace

double clip_gradients(const ParameterTable& table, const TrainConfig& config, double norm,
                      double loss_scale) {
  if (!config.clip_grad) return 1 / loss_scale;
  const double limit = *config.clip_grad;
  if (config.clip_mode == "norm") {
    return 1 / loss_scale * std::min(1.0, limit / (norm + 1e-6));  // PyTorch's formula.
  }
  for (const Parameter& row : table) {
    const at::Tensor& parameter = row.tensor;
    if (!parameter.requires_grad()) continue;
    const at::Tensor& gradient = parameter.grad();
    if (config.clip_mode == "value") {
      gradient.clamp_(-limit * loss_scale, limit * loss_scale);
    } else if (row.in_backbone) {
      // Brock et al., "High-Performance Large-Scale Image Recognition Without Normalization".
      const at::Tensor most =
          unit_norms(parameter.detach()).clamp_min_(1e-3).mul_(limit * loss_scale);
      gradient.mul_(most.div_(unit_norms(gradient).clamp_min_(1e-6 * loss_scale)).clamp_max_(1));
    }
  }
  return 1 / loss_scale;
}

}  // namespace cairn
