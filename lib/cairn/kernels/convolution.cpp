// Forward is always ATen's. These are backward passes for the shapes at which its own are slow.
#include <ATen/Version.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty_like.h>

#include <ATen/ops/zeros.h>

#include <torch/csrc/autograd/custom_function.h>

#include "cairn/kernels/conv_backward.h"
#include "cairn/kernels/gradient_sink.h"
#include "cairn/kernels/support.h"
#include "cairn/kernels/weight_casts.h"

namespace cairn::kernels {
namespace {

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

/// Below these sizes, Winograd's transforms cost more than they save.
bool suits_tiles(const at::Tensor& input, const at::Tensor& weight, int64_t stride) {
  return weight.size(2) == 3 && stride == 1 && std::min(weight.size(0), weight.size(1)) >= 64 &&
         std::min(input.size(2), input.size(3)) >= 12;
}

/// With AVX-512, oneDNN's products are as fast as the kernels'. These then win only where they have
/// fewer to make: by Winograd's method, or on small images, where many taps fall on the padding.
bool outruns_onednn(const at::Tensor& input, const at::Tensor& weight, int64_t stride) {
  static const bool is_avx2 = at::get_cpu_capability() == "AVX2";
  constexpr int64_t kFewPixels = 64;
  return is_avx2 || suits_tiles(input, weight, stride) ||
         (weight.size(2) > 1 && input.size(2) * input.size(3) <= kFewPixels * stride * stride);
}

ConvGradients gradients_of(const ConvBackward& pass) {
  if (pass.weight.size(1) == 1) return depthwise_gradients(pass);
  return suits_tiles(pass.input, pass.weight, pass.stride) ? gradients_by_tile(pass)
                                                           : gradients_by_tap(pass);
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
                            .weight = channels_last(saved[1]),
                            .gradient = channels_last(gradients[0]),
                            .stride = context->saved_data["stride"].toInt(),
                            .weight_sink = saved[1].is_contiguous(at::MemoryFormat::ChannelsLast)
                                               ? GradientSink::existing(saved[1])
                                               : at::Tensor()};
    const auto [input, weight] = gradients_of(pass);
    return {input, weight, {}, {}};
  }
};

/// Both sides are spelt out, because ONNX takes a trace of this call as it is.
at::Tensor plain_convolution(const at::Tensor& input, const at::Tensor& weight,
                             const at::Tensor& bias, int64_t stride, int64_t groups) {
  const int64_t padding = weight.size(2) / 2;
  return at::conv2d(input, lowered(weight), bias, {stride, stride}, {padding, padding}, {1, 1},
                    groups);
}

}  // namespace

at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, int64_t stride,
                    int64_t groups) {
  const at::ScalarType type = at::autocast::is_autocast_enabled(at::kCPU)
                                  ? at::autocast::get_autocast_dtype(at::kCPU)
                                  : at::kFloat;
  if (c10::GradMode::is_enabled() && input.requires_grad() && can_vectorise(input) &&
      input.scalar_type() == type) {
    const bool is_depthwise = groups == input.size(1) && groups == weight.size(0) && stride <= 2;
    const bool goes_by_tap = groups == 1 && type == at::kFloat && weight.size(0) % 8 == 0 &&
                             outruns_onednn(input, weight, stride);
    if (is_depthwise || goes_by_tap) {
      return Convolution::apply(input, weight.to(type), stride, groups);
    }
  }
  return plain_convolution(input, weight, {}, stride, groups);
}

at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                    int64_t stride, int64_t groups) {
  // The bias then takes passes of its own, which only the depthwise kernel makes up for.
  if (groups > 1 && weight.size(1) == 1 && input.requires_grad() && can_vectorise(input)) {
    return convolve(input, weight, stride, groups).add_(bias.view({-1, 1, 1}));
  }
  return plain_convolution(input, weight, lowered(bias), stride, groups);
}

}  // namespace cairn::kernels
