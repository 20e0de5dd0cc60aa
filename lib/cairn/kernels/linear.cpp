#include <ATen/ops/empty_like.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include "cairn/kernels/avx2/tokens.h"
#include "cairn/kernels/conv_backward.h"
#include "cairn/kernels/gpu/layers.h"
#include "cairn/kernels/support.h"
#include "cairn/kernels/tokens.h"

namespace cairn::kernels {
namespace {

/// Returns the weight's transpose, as `multiply` takes it.
at::Tensor pack_transposed(const at::Tensor& weight) {
  constexpr int64_t kWidestPanel = 32;
  const int64_t outputs = weight.size(0);
  const int64_t inputs = weight.size(1);
  at::Tensor packed = at::empty({matrix_products().packed_size(inputs, outputs)});
  const std::vector<int64_t> starts = row_starts(outputs, inputs);
  in_parts((outputs + kWidestPanel - 1) / kWidestPanel, [&](int64_t /*part*/, int64_t first_panel,
                                                            int64_t end_panel) {
    const int64_t first = first_panel * kWidestPanel;
    matrix_products().pack_columns({.base = data_of<const float>(weight),
                                    .starts = starts.data() + first,
                                    .count = std::min(end_panel * kWidestPanel, outputs) - first,
                                    .length = inputs},
                                   data_of<float>(packed) + first * inputs);
  });
  return packed;
}

/// The bias, the product and the GELU go over a few rows at a time, while those are in the cache.
void compute_linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                    bool gelu, const at::Tensor& output, const at::Tensor& slopes) {
  constexpr int64_t kRowsAtOnce = 96;
  const int64_t outputs = weight.size(0);
  const int64_t inputs = weight.size(1);
  const at::Tensor packed = pack_transposed(weight);
  const std::vector<int64_t> input_rows = row_starts(kRowsAtOnce, inputs);
  const std::vector<int64_t> output_rows = row_starts(kRowsAtOnce, outputs);
  in_parts(input.numel() / inputs, [&](int64_t /*part*/, int64_t first, int64_t end) {
    for (int64_t top = first; top < end; top += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, end - top);
      float* const results = data_of<float>(output) + top * outputs;
      for (int64_t row = 0; bias.defined() && row < count; ++row) {
        std::copy_n(data_of<float>(bias), outputs, results + row * outputs);
      }
      matrix_products().multiply(
          {.base = data_of<float>(input) + top * inputs,
           .starts = input_rows.data(),
           .count = count,
           .length = inputs},
          data_of<float>(packed),
          {.base = results, .starts = output_rows.data(), .count = count, .length = outputs},
          /*adds=*/bias.defined());
      if (!gelu) continue;
      avx2::apply_gelu(results, slopes.defined() ? data_of<float>(slopes) + top * outputs : nullptr,
                       count * outputs);
    }
  });
}

/// Returns a contiguous tensor's rows as the pixels of a 1 x 1 convolution.
at::Tensor as_pixels(const at::Tensor& rows) {
  return rows.view({-1, 1, 1, rows.size(-1)}).permute({0, 3, 1, 2});
}

/// It keeps GELU's slopes in place of its input, which leaves one product to the backward pass.
struct FusedLinear : torch::autograd::Function<FusedLinear> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            bool gelu, bool has_backward) {
    std::vector<int64_t> sizes = input.sizes().vec();
    sizes.back() = weight.size(0);
    at::Tensor output = at::empty(sizes);
    const at::Tensor slopes = gelu && has_backward ? at::empty(sizes) : at::Tensor();
    compute_linear(input, weight, bias.value_or(at::Tensor()), gelu, output, slopes);
    context->save_for_backward({weight.requires_grad() ? input : at::Tensor(), weight, slopes});
    context->saved_data["sizes"] = input.sizes();
    context->saved_data["has_bias"] = bias.has_value();
    return output;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const torch::autograd::variable_list saved = context->get_saved_variables();
    const at::Tensor& slopes = saved[2];
    const bool wants_bias =
        context->saved_data["has_bias"].toBool() && context->needs_input_grad(2);
    const at::Tensor outer = gradients[0].contiguous();
    const at::Tensor inner = slopes.defined() ? at::empty_like(outer) : outer;
    const int64_t outputs = outer.size(-1);
    const at::Tensor sums = at::zeros({part_count(), outputs});
    in_parts(outer.numel() / outputs, [&](int64_t part, int64_t first, int64_t end) {
      const avx2::Rows rows{.first = first, .end = end, .channels = outputs};
      float* const own_sums = data_of<float>(sums) + part * outputs;
      if (slopes.defined()) {
        avx2::apply_slopes(rows, data_of<float>(outer), data_of<float>(slopes),
                           data_of<float>(inner), own_sums);
      } else if (wants_bias) {
        avx2::RowLoops<float>::add_rows(rows, data_of<float>(outer), nullptr, own_sums);
      }
    });

    const std::vector<int64_t> sizes = context->saved_data["sizes"].toIntVector();
    // The input's gradient needs only its shape.
    const ConvBackward pass{
        .input = as_pixels(saved[0].defined() ? saved[0] : at::empty(sizes, at::kMeta)),
        .weight = as_pixels(saved[1]),
        .gradient = as_pixels(inner)};
    torch::autograd::variable_list results(5);
    if (context->needs_input_grad(0)) results[0] = input_gradient_by_tap(pass).view(sizes);
    if (context->needs_input_grad(1)) results[1] = weight_gradient_by_tap(pass).flatten(1);
    if (wants_bias) results[2] = sums.sum(0);
    return results;
  }
};

/// With few rows for each sample, rearranging the weight costs more than it saves. The choice
/// ignores the number of samples, so that a few small passes foretell the memory of a large one.
bool suits_own_linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  constexpr int64_t kLeastRows = 16;
  return can_multiply(input) && can_multiply(weight) && weight.dim() == 2 &&
         weight.size(0) % 8 == 0 && weight.size(1) == input.size(-1) &&
         input.numel() >= kLeastRows * input.size(0) * input.size(-1) &&
         (!bias.defined() || (can_multiply(bias) && bias.sizes() == weight.sizes().slice(0, 1)));
}

}  // namespace

at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                  bool gelu) {
  if (gelu && uses_gpu_kernels(input.device()) && bias.defined() &&
      bias.scalar_type() == at::kFloat && bias.dim() == 1 && bias.size(0) == weight.size(0) &&
      input.numel() > 0 && gpu::takes_tokens(bias)) {
    return gpu::biased_gelu(gpu::packed_tokens(at::linear(input, weight)), bias);
  }
  if (!suits_own_linear(input, weight, bias)) {
    const at::Tensor output = at::linear(input, weight, bias);
    return gelu ? at::gelu(output) : output;
  }
  const bool has_backward =
      c10::GradMode::is_enabled() &&
      (input.requires_grad() || weight.requires_grad() || (bias.defined() && bias.requires_grad()));
  return FusedLinear::apply(input.contiguous(), weight.contiguous(),
                            bias.defined() ? std::optional(bias.contiguous()) : std::nullopt, gelu,
                            has_backward);
}

}  // namespace cairn::kernels
