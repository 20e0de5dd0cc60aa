#include <ATen/autocast_mode.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include "cairn/kernels/avx2/tokens.h"
#include "cairn/kernels/gpu/layers.h"
#include "cairn/kernels/support.h"
#include "cairn/kernels/tokens.h"

namespace cairn::kernels {
namespace {

void normalise_on_cpu(const NormForward& pass) {
  const int64_t width = pass.stream.size(-1);
  in_parts(pass.stream.numel() / width, [&](int64_t /*part*/, int64_t first, int64_t end) {
    avx2::add_and_normalise({.first = first, .end = end, .channels = width},
                            {.stream = data_of<float>(pass.stream),
                             .branch = data_of<float>(pass.branch),
                             .weight = data_of<float>(pass.weight),
                             .bias = data_of<float>(pass.bias),
                             .eps = pass.eps,
                             .sum = data_of<float>(pass.sum),
                             .moments = data_of<float>(pass.moments),
                             .output = data_of<float>(pass.output)});
  });
}

void normalise_backward_on_cpu(NormBackward pass) {
  const int64_t width = pass.sum.size(-1);
  const at::Tensor sums = at::zeros({part_count(), 2, width});
  in_parts(pass.sum.numel() / width, [&](int64_t part, int64_t first, int64_t end) {
    avx2::back_through_norm({.first = first, .end = end, .channels = width},
                            {.sum = data_of<float>(pass.sum),
                             .moments = data_of<float>(pass.moments),
                             .weight = data_of<float>(pass.weight),
                             .gradient = data_of<float>(pass.gradient),
                             .sum_gradient = data_of<float>(pass.sum_gradient),
                             .stream_gradient = data_of<float>(pass.stream_gradient),
                             .affine_sums = data_of<float>(sums) + part * 2 * width});
  });
  if (!pass.weight_gradient.defined()) return;
  at::sum_out(pass.weight_gradient, sums.select(1, 0), 0);
  at::sum_out(pass.bias_gradient, sums.select(1, 1), 0);
}

/// The sum is a result even without a branch, so that its gradient is added in the same pass.
struct FusedLayerNorm : torch::autograd::Function<FusedLayerNorm> {
  static torch::autograd::variable_list forward(torch::autograd::AutogradContext* context,
                                                const at::Tensor& stream, const at::Tensor& weight,
                                                const at::Tensor& bias,
                                                const std::optional<at::Tensor>& branch, double eps,
                                                at::ScalarType type, bool is_on_gpu) {
    const NormForward pass{
        .stream = stream,
        .branch = branch.value_or(at::Tensor()),
        .weight = weight,
        .bias = bias,
        .eps = static_cast<float>(eps),
        .sum = branch ? at::empty_like(stream) : stream,
        .moments = at::empty({stream.numel() / stream.size(-1), 2}, stream.options()),
        .output = at::empty_like(stream, type)};
    is_on_gpu ? gpu::normalise_tokens(pass) : normalise_on_cpu(pass);
    context->set_materialize_grads(false);
    context->save_for_backward({pass.sum, pass.moments, weight});
    context->saved_data["has_branch"] = branch.has_value();
    context->saved_data["type"] = type;
    context->saved_data["is_on_gpu"] = is_on_gpu;
    return {pass.sum, pass.output};
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const torch::autograd::variable_list saved = context->get_saved_variables();
    const at::ScalarType type = context->saved_data["type"].toScalarType();
    const bool has_branch = context->saved_data["has_branch"].toBool();
    const bool is_trained = context->needs_input_grad(1) || context->needs_input_grad(2);
    const NormBackward pass{
        .sum = saved[0],
        .moments = saved[1],
        .weight = saved[2],
        .gradient = gradients[1].defined() ? gpu::packed_tokens(gradients[1])
                                           : at::zeros_like(saved[0], type),
        .sum_gradient = gradients[0].defined() ? gpu::packed_tokens(gradients[0]) : at::Tensor(),
        .stream_gradient = at::empty_like(saved[0]),
        .branch_gradient =
            has_branch && type != at::kFloat ? at::empty_like(saved[0], type) : at::Tensor(),
        .weight_gradient = is_trained ? at::empty_like(saved[2]) : at::Tensor(),
        .bias_gradient = is_trained ? at::empty_like(saved[2]) : at::Tensor()};
    context->saved_data["is_on_gpu"].toBool() ? gpu::normalise_tokens_backward(pass)
                                              : normalise_backward_on_cpu(pass);
    torch::autograd::variable_list results{pass.stream_gradient, pass.weight_gradient,
                                           pass.bias_gradient};
    if (has_branch) {
      results.push_back(type == at::kFloat ? pass.stream_gradient : pass.branch_gradient);
    }
    results.resize(7);
    return results;
  }
};

}  // namespace

Normalised add_and_normalise(const at::Tensor& stream, const at::Tensor& branch,
                             const TokenNorm& norm) {
  const at::DeviceType device = stream.device().type();
  const bool is_on_gpu = uses_gpu_kernels(stream.device());
  const auto suits = [&](const at::Tensor& tensor, at::ScalarType type) {
    return tensor.scalar_type() == type && gpu::takes_tokens(tensor) &&
           (is_on_gpu || can_multiply(tensor));
  };
  const bool has_kernel = suits(stream, at::kFloat) && suits(norm.weight, at::kFloat) &&
                          suits(norm.bias, at::kFloat) && norm.weight.dim() == 1 &&
                          norm.weight.size(0) == stream.size(-1);
  const at::ScalarType type =
      is_on_gpu && norm.feeds_linear && at::autocast::is_autocast_enabled(device)
          ? at::autocast::get_autocast_dtype(device)
          : at::kFloat;
  if (branch.defined() &&
      !(has_kernel && branch.sizes() == stream.sizes() && suits(branch, type))) {
    return add_and_normalise(stream + branch, {}, norm);
  }
  if (!has_kernel) {
    return {
        .sum = stream,
        .output = at::layer_norm(stream, norm.weight.sizes(), norm.weight, norm.bias, norm.eps)};
  }
  const torch::autograd::variable_list results = FusedLayerNorm::apply(
      stream, norm.weight, norm.bias, branch.defined() ? std::optional(branch) : std::nullopt,
      norm.eps, type, is_on_gpu);
  return {.sum = results[0], .output = results[1]};
}

}  // namespace cairn::kernels
