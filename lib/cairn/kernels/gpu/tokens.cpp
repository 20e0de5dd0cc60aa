#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include "cairn/kernels/gpu/launcher.h"
#include "cairn/kernels/gpu/layers.h"

namespace cairn::kernels::gpu {
namespace {

grid::TokenLines lines_of(const at::Tensor& tokens) {
  return {.tokens = static_cast<int>(tokens.numel() / tokens.size(-1)),
          .width = static_cast<int>(tokens.size(-1))};
}

grid::Tiling tile_tokens(const at::Tensor& tokens, int wanted_blocks) {
  const grid::TokenLines lines = lines_of(tokens);
  return {1, lines.tokens, lines.width, static_cast<int>(16 / tokens.element_size()),
          wanted_blocks};
}

at::Tensor room_for_sums(const grid::Tiling& tiling, const at::Tensor& parameter) {
  return at::empty({tiling.groups, tiling.channels, 2}, parameter.options());
}

struct GeluWithBias : torch::autograd::Function<GeluWithBias> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& bias) {
    const Operation op("cairn::biased_gelu", input.device());
    at::Tensor output = at::empty_like(input);
    with_float_type(input.scalar_type(), [&]<class T>(T) {
      op.launch({grid::BiasedGelu<T>{.tiling = tile_tokens(input, 2 * grid::kFullGrid),
                                     .x = op.at<T>(input),
                                     .bias = op.at<float>(bias),
                                     .y = op.at<T>(output)}});
    });
    context->save_for_backward({input, bias});
    return output;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const torch::autograd::variable_list saved = context->get_saved_variables();
    const at::Tensor& input = saved[0];
    const Operation op("cairn::biased_gelu_backward", input.device());
    const at::Tensor gradient = packed_tokens(gradients[0]);
    torch::autograd::variable_list results{at::empty_like(input), at::empty_like(saved[1])};
    const grid::Tiling tiling = tile_tokens(input, grid::kFullGrid);
    const at::Tensor partial = room_for_sums(tiling, saved[1]);
    with_float_type(input.scalar_type(), [&]<class T>(T) {
      op.launch({grid::SumRows<grid::RowGeluGradients<T>>{
                     .tiling = tiling,
                     .rows = {.x = op.at<T>(input),
                              .bias = op.at<float>(saved[1]),
                              .gradient = op.at<T>(gradient),
                              .x_gradient = op.at<T>(results[0]),
                              .partial = op.at<grid::AffineSums>(partial)}},
                 grid::SumGroups<grid::FinishAffineSums>{
                     .tiling = tiling,
                     .partial = op.at<grid::AffineSums>(partial),
                     .finish = {.bias_gradient = op.at<float>(results[1])}}});
    });
    return results;
  }
};

}  // namespace

bool takes_tokens(const at::Tensor& tokens) {
  constexpr int64_t kMaxTokens = int64_t{1} << 30;  // Kernels count them in 32 bits.
  const at::ScalarType type = tokens.scalar_type();
  return (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) && tokens.dim() > 0 &&
         tokens.numel() > 0 && tokens.is_contiguous() && tokens.size(-1) % 8 == 0 &&
         reinterpret_cast<uintptr_t>(tokens.const_data_ptr()) % 16 == 0 &&
         tokens.numel() / tokens.size(-1) <= kMaxTokens;
}

at::Tensor packed_tokens(const at::Tensor& tokens) {
  return takes_tokens(tokens) ? tokens : tokens.clone(at::MemoryFormat::Contiguous);
}

void normalise_tokens(const NormForward& pass) {
  const Operation op("cairn::add_and_normalise", pass.stream.device());
  with_float_type(pass.output.scalar_type(), [&]<class T>(T) {
    op.launch({grid::AddAndNormalise<T>{.lines = lines_of(pass.stream),
                                        .eps = pass.eps,
                                        .stream = op.at<float>(pass.stream),
                                        .branch = op.at<T>(pass.branch),
                                        .weight = op.at<float>(pass.weight),
                                        .bias = op.at<float>(pass.bias),
                                        .sum = op.at<float>(pass.sum),
                                        .moments = op.at<grid::TokenMoments>(pass.moments),
                                        .output = op.at<T>(pass.output)}});
  });
}

void normalise_tokens_backward(const NormBackward& pass) {
  const Operation op("cairn::add_and_normalise_backward", pass.sum.device());
  const grid::Tiling tiling = tile_tokens(pass.gradient, grid::kFullGrid);
  const at::Tensor partial = room_for_sums(tiling, pass.weight);
  with_float_type(pass.gradient.scalar_type(), [&]<class T>(T) {
    std::vector<grid::Kernel> kernels{
        grid::StreamGradient<T>{.lines = lines_of(pass.sum),
                                .sum = op.at<float>(pass.sum),
                                .moments = op.at<grid::TokenMoments>(pass.moments),
                                .weight = op.at<float>(pass.weight),
                                .gradient = op.at<T>(pass.gradient),
                                .sum_gradient = op.at<float>(pass.sum_gradient),
                                .stream_gradient = op.at<float>(pass.stream_gradient),
                                .branch_gradient = op.at<T>(pass.branch_gradient)}};
    if (pass.weight_gradient.defined()) {
      kernels.emplace_back(grid::SumRows<grid::RowNormSums<T>>{
          .tiling = tiling,
          .rows = {.sum = op.at<float>(pass.sum),
                   .moments = op.at<grid::TokenMoments>(pass.moments),
                   .gradient = op.at<T>(pass.gradient),
                   .partial = op.at<grid::AffineSums>(partial)}});
      kernels.emplace_back(grid::SumGroups<grid::FinishAffineSums>{
          .tiling = tiling,
          .partial = op.at<grid::AffineSums>(partial),
          .finish = {.weight_gradient = op.at<float>(pass.weight_gradient),
                     .bias_gradient = op.at<float>(pass.bias_gradient)}});
    }
    op.launch(std::move(kernels));
  });
}

at::Tensor biased_gelu(const at::Tensor& input, const at::Tensor& bias) {
  return GeluWithBias::apply(input, bias);
}

}  // namespace cairn::kernels::gpu
