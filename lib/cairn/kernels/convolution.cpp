// Forward is always ATen's. These are backward passes for the shapes at which its own are slow.
#include <ATen/autocast_mode.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include "cairn/kernels/support.h"

namespace cairn::kernels {
namespace {

struct ConvBackward {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor gradient;
  int64_t stride = 1;
};

/// The gradients of the input and the weight.
using ConvGradients = std::pair<at::Tensor, at::Tensor>;

ConvGradients depthwise_gradients(const ConvBackward& pass) {
  const avx2::DepthwiseShape shape{.height = pass.input.size(2),
                                   .width = pass.input.size(3),
                                   .out_height = pass.gradient.size(2),
                                   .out_width = pass.gradient.size(3),
                                   .channels = pass.input.size(1),
                                   .kernel = pass.weight.size(2),
                                   .stride = pass.stride};
  const at::Tensor by_tap = pass.weight.flatten(1).t().to(at::kFloat).contiguous();
  const at::Tensor input_gradient = at::empty_like(pass.input);
  const at::Tensor parts = at::zeros({part_count(), by_tap.size(0), shape.channels});
  with_element_type(pass.input, [&]<class T>(T) {
    in_parts(pass.input.size(0), [&](int64_t part, int64_t first, int64_t end) {
      for (int64_t image = first; image < end; ++image) {
        const int64_t at = image * shape.height * shape.width * shape.channels;
        avx2::depthwise_backward(
            shape, data_of<T>(pass.input) + at, data_of<float>(by_tap),
            data_of<T>(pass.gradient) + image * shape.out_height * shape.out_width * shape.channels,
            data_of<T>(input_gradient) + at, data_of<float>(parts) + part * by_tap.numel());
      }
    });
  });
  return {input_gradient, parts.sum(0).t().reshape(pass.weight.sizes())};
}

/// Along one axis, the outputs for which a tap falls inside the input, and those inputs.
struct TapSpan {
  TapSpan(const ConvBackward& pass, int64_t axis, int64_t tap) : stride(pass.stride) {
    const int64_t offset = tap - pass.weight.size(axis) / 2;
    first = offset >= 0 ? 0 : (stride - 1 - offset) / stride;
    end =
        std::min(pass.gradient.size(axis), (pass.input.size(axis) - offset + stride - 1) / stride);
    first_input = first * stride + offset;
  }

  at::Tensor of_output(const at::Tensor& tensor, int64_t axis) const {
    return tensor.slice(axis, first, end);
  }
  at::Tensor of_input(const at::Tensor& tensor, int64_t axis) const {
    return tensor.slice(axis, first_input, first_input + (end - first - 1) * stride + 1, stride);
  }

  int64_t stride;
  int64_t first;
  int64_t end;
  int64_t first_input;
};

/// Two matrix products for each tap. On small images, most taps fall on the padding and cost
/// nothing.
ConvGradients gradients_by_tap(const ConvBackward& pass) {
  const auto as_rows = [](const at::Tensor& tensor) { return tensor.permute({0, 2, 3, 1}); };
  const at::Tensor input_gradient = at::zeros_like(pass.input);
  const at::Tensor weight_gradient = at::empty_like(pass.weight);
  for (int64_t row = 0; row < pass.weight.size(2); ++row) {
    for (int64_t column = 0; column < pass.weight.size(3); ++column) {
      const auto tap_of = [&](const at::Tensor& weight) {
        return weight.select(3, column).select(2, row);
      };
      at::Tensor tap_gradient = tap_of(weight_gradient);
      const TapSpan down(pass, 2, row);
      const TapSpan across(pass, 3, column);
      if (down.end <= down.first || across.end <= across.first) {
        tap_gradient.zero_();
        continue;
      }
      const auto reached = [&](const at::Tensor& input) {
        return as_rows(across.of_input(down.of_input(input, 2), 3));
      };
      const at::Tensor gradient =
          as_rows(across.of_output(down.of_output(pass.gradient, 2), 3)).flatten(0, 2);
      at::mm_out(tap_gradient, gradient.t(), reached(pass.input).flatten(0, 2));
      const at::Tensor target = reached(input_gradient);
      target.add_(gradient.mm(tap_of(pass.weight)).view(target.sizes()));
    }
  }
  return {input_gradient, weight_gradient};
}

struct Convolution : torch::autograd::Function<Convolution> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, int64_t stride, int64_t groups) {
    context->save_for_backward({input, weight});
    context->saved_data["stride"] = stride;
    return at::conv2d(input, weight, {}, stride, weight.size(2) / 2, 1, groups);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const torch::autograd::variable_list saved = context->get_saved_variables();
    const ConvBackward pass{.input = saved[0],
                            .weight = saved[1],
                            .gradient = channels_last(gradients[0]),
                            .stride = context->saved_data["stride"].toInt()};
    const auto [input, weight] =
        pass.weight.size(1) == 1 ? depthwise_gradients(pass) : gradients_by_tap(pass);
    return {input, weight, {}, {}};
  }
};

}  // namespace

at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, int64_t stride,
                    int64_t groups) {
  static const int64_t kMostPixelsByTap = getenv("TAP") ? atoi(getenv("TAP")) : 16;
  static const int64_t k1 = getenv("TAP1") ? atoi(getenv("TAP1")) : 0;
  const at::ScalarType type = at::autocast::is_autocast_enabled(at::kCPU)
                                  ? at::autocast::get_autocast_dtype(at::kCPU)
                                  : at::kFloat;
  if (c10::GradMode::is_enabled() && input.requires_grad() && can_vectorise(input) &&
      input.scalar_type() == type) {
    const bool is_depthwise = groups == input.size(1) && groups == weight.size(0) && stride <= 2;
    const bool is_small = groups == 1 && type == at::kFloat &&
                          input.size(2) * input.size(3) <=
                              (weight.size(2) > 1 ? kMostPixelsByTap : k1) * stride * stride;
    if (is_depthwise || is_small) return Convolution::apply(input, weight.to(type), stride, groups);
  }
  return at::conv2d(input, weight, {}, stride, weight.size(2) / 2, 1, groups);
}

}  // namespace cairn::kernels
