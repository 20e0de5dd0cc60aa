#include <ATen/ops/batch_norm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/hardswish.h>
#include <ATen/ops/silu.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>
#include <vector>

#include "cairn/core/error.h"
#include "cairn/kernels/gpu/layers.h"
#include "cairn/kernels/support.h"

namespace cairn::kernels {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// The rows of the table that forward leaves for backward.
enum NormRow : uint8_t { kMean, kInverseDeviation, kScale, kShift, kNormRows };

/// Whether it is some of the channels of a channels-last tensor, as the gradient of a `cat` is.
bool is_part_of_channels(const at::Tensor& tensor) {
  const int64_t pixel = tensor.stride(3);
  return tensor.stride(1) == 1 && pixel > tensor.size(1) &&
         tensor.stride(2) == pixel * tensor.size(3) &&
         tensor.stride(0) == tensor.stride(2) * tensor.size(2);
}

/// A batch as rows of channels, with its table.
template <class T>
class NormPass {
 public:
  NormPass(const at::Tensor& input, at::Tensor table, Activation activation)
      : channels_(input.size(1)), count_(input.numel() / channels_), table_(std::move(table)) {
    constexpr size_t kCacheBytes = size_t{8} << 20U;
    step_ = {.x = data_of<T>(input),
             .scale = row(kScale),
             .shift = row(kShift),
             .activation = activation,
             .bypasses_cache = input.nbytes() > kCacheBytes};
  }

  /// Each rounding here is where ATen has it.
  void measure(const NormState& state) const {
    const auto total_of = [&](const float* mean) {
      return sum_parts(1, [&](const avx2::Rows& rows, float* sums) {
        Loops::add_rows(rows, step_.x, mean, sums);
      });
    };
    const auto count = static_cast<double>(count_);
    const std::vector<double> sums = total_of(nullptr);
    std::ranges::transform(sums, row(kMean),
                           [count](double sum) { return static_cast<float>(sum / count); });
    const std::vector<double> squares = total_of(row(kMean));
    const auto blend = [&state](float& running, float value) {
      running = static_cast<float>(state.momentum * value + (1 - state.momentum) * running);
    };
    for (size_t c = 0; c < squares.size(); ++c) {
      const auto square = static_cast<float>(squares[c]);
      const float mean = row(kMean)[c];
      const auto inverse =
          static_cast<float>(1 / std::sqrt(square / static_cast<float>(count_) + state.eps));
      row(kInverseDeviation)[c] = inverse;
      row(kScale)[c] = inverse * data_of<float>(state.weight)[c];
      row(kShift)[c] = std::fma(-mean, row(kScale)[c], data_of<float>(state.bias)[c]);
      blend(data_of<float>(state.running_mean)[c], mean);
      blend(data_of<float>(state.running_var)[c], square / static_cast<float>(count_ - 1));
    }
  }

  void normalise(const at::Tensor& residual, const at::Tensor& output) {
    step_.residual = data_of<T>(residual);
    for_rows([&](const avx2::Rows& rows) { Loops::normalise(rows, step_, data_of<T>(output)); });
  }

  /// `output` is defined if a residual went into the activation. Then `gradient` becomes the one
  /// before the activation. Returns those of the weight and the bias.
  at::Tensor backward(at::Tensor& gradient, const at::Tensor& output, const at::Tensor& result) {
    // SiLU's slope is too dear to work out twice, so the result holds that gradient for a while.
    const bool keeps_inner = step_.activation == Activation::kSilu && sizeof(T) == sizeof(float);
    at::Tensor inner = keeps_inner ? result : at::Tensor();
    if (output.defined()) inner = at::empty_like(output);
    if (!inner.defined() || !is_part_of_channels(gradient)) gradient = channels_last(gradient);
    const int64_t stride = is_part_of_channels(gradient) ? gradient.stride(3) : channels_;
    const std::vector<double> totals = sum_parts(2, [&](const avx2::Rows& rows, float* sums) {
      Loops::reduce_gradient(rows, step_, data_of<T>(gradient), stride, row(kMean),
                             data_of<T>(output), data_of<T>(inner), sums, sums + channels_);
    });
    if (inner.defined()) {
      gradient = inner;
      step_.activation = Activation::kNone;
      step_.bypasses_cache = step_.bypasses_cache && !keeps_inner;
    }
    const auto channels = static_cast<size_t>(channels_);
    const at::Tensor affine = at::empty({2, channels_});
    std::vector<float> offset(channels);
    std::vector<float> slope(channels);
    for (size_t c = 0; c < channels; ++c) {
      const double inverse = row(kInverseDeviation)[c];
      data_of<float>(affine)[c] = static_cast<float>(totals[channels + c] * inverse);
      data_of<float>(affine)[channels + c] = static_cast<float>(totals[c]);
      offset[c] = static_cast<float>(totals[c] / static_cast<double>(count_));
      slope[c] = static_cast<float>(totals[channels + c] * inverse * inverse /
                                    static_cast<double>(count_));
    }
    for_rows([&](const avx2::Rows& rows) {
      Loops::input_gradient(rows, step_, data_of<T>(gradient), row(kMean), offset.data(),
                            slope.data(), data_of<T>(result));
    });
    return affine;
  }

 private:
  using Loops = avx2::RowLoops<T>;

  float* row(NormRow which) const { return data_of<float>(table_) + which * channels_; }

  void for_rows(const std::function<void(const avx2::Rows&)>& work) const {
    in_parts(count_, [&](int64_t /*part*/, int64_t first, int64_t end) {
      work({.first = first, .end = end, .channels = channels_});
    });
  }

  /// Each thread adds to `width` sums of its own for each channel, and those are added in order.
  std::vector<double> sum_parts(int64_t width,
                                const std::function<void(const avx2::Rows&, float*)>& add) const {
    const auto length = static_cast<size_t>(width * channels_);
    constexpr size_t kApart = 64;  // So that no two threads write near each other.
    std::vector<float> parts(static_cast<size_t>(part_count()) * (length + kApart));
    in_parts(count_, [&](int64_t part, int64_t first, int64_t end) {
      add({.first = first, .end = end, .channels = channels_},
          &parts[static_cast<size_t>(part) * (length + kApart)]);
    });
    std::vector<double> totals(length);
    for (size_t start = 0; start < parts.size(); start += length + kApart) {
      for (size_t i = 0; i < length; ++i) totals[i] += parts[start + i];
    }
    return totals;
  }

  int64_t channels_;
  int64_t count_;
  at::Tensor table_;
  avx2::Normalising<T> step_;
};

/// It keeps only its input, from which backward works out the activation's slope again.
struct FusedNorm : torch::autograd::Function<FusedNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& /*weight*/, const at::Tensor& /*bias*/,
                            const std::optional<at::Tensor>& residual, const NormState* state,
                            Activation activation) {
    const at::Tensor table = at::empty({kNormRows, input.size(1)});
    at::Tensor output = at::empty_like(input);
    with_element_type(input, [&]<class T>(T) {
      NormPass<T> pass(input, table, activation);
      pass.measure(*state);
      pass.normalise(residual.value_or(at::Tensor()), output);
    });
    context->save_for_backward(
        {input, table, residual && activation != Activation::kNone ? output : at::Tensor()});
    context->saved_data["activation"] = static_cast<int64_t>(activation);
    context->saved_data["adds"] = residual.has_value();
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto activation = static_cast<Activation>(context->saved_data["activation"].toInt());
    at::Tensor gradient = gradients[0];
    const at::Tensor result = at::empty_like(saved[0]);
    at::Tensor affine;
    with_element_type(result, [&]<class T>(T) {
      affine = NormPass<T>(saved[0], saved[1], activation).backward(gradient, saved[2], result);
    });
    return {result,    affine[0],
            affine[1], context->saved_data["adds"].toBool() ? gradient : at::Tensor(),
            {},        {}};
  }
};

bool fits_channels(const at::Tensor& input, const NormState& state) {
  return std::ranges::all_of(
      std::array{state.weight, state.bias, state.running_mean, state.running_var},
      [&input](const at::Tensor& values) {
        return values.defined() && values.scalar_type() == at::kFloat && values.is_contiguous() &&
               values.device() == input.device() && values.dim() == 1 &&
               values.numel() == input.size(1);
      });
}

bool suits_gpu_kernels(const at::Tensor& input, const NormState& state, bool training,
                       const at::Tensor& residual) {
  if (!uses_gpu_kernels(input.device()) || !gpu::takes(input)) return false;
  const auto wants_gradient = [](const at::Tensor& tensor) {
    return c10::GradMode::is_enabled() && tensor.defined() && tensor.requires_grad();
  };
  return fits_channels(input, state) &&
         (!residual.defined() ||
          (gpu::takes(residual) && residual.options().type_equal(input.options()) &&
           residual.sizes() == input.sizes())) &&
         (training ? input.numel() > input.size(1)
                   : std::ranges::none_of(std::array{input, residual, state.weight, state.bias},
                                          wants_gradient));
}

}  // namespace

at::Tensor batch_norm(const at::Tensor& input, const NormState& state, bool training,
                      Activation activation, const at::Tensor& residual) {
  if (suits_gpu_kernels(input, state, training, residual)) {
    return gpu::batch_norm(input, state, training, activation, residual);
  }
  if (activation == Activation::kSilu && residual.defined()) {
    return activate(batch_norm(input, state, training, Activation::kNone, residual), activation);
  }
  if (training && state.batches.defined()) state.batches.add_(1);
  // Only ReLU's slope can be read from its result.
  const bool can_add = !residual.defined() ||
                       (can_vectorise(residual) && residual.dtype() == input.dtype() &&
                        residual.sizes() == input.sizes() && activation != Activation::kHardSwish);
  // ATen sums a single pixel, and fewer rows than threads, in another order.
  if (training && can_vectorise(input) && can_add && !input.is_contiguous() &&
      input.numel() / input.size(1) > part_count() && fits_channels(input, state)) {
    return FusedNorm::apply(input, state.weight, state.bias,
                            residual.defined() ? std::optional(residual) : std::nullopt, &state,
                            activation);
  }
  const at::Tensor x =
      at::batch_norm(input, state.weight, state.bias, state.running_mean, state.running_var,
                     training, state.momentum, state.eps, /*cudnn_enabled=*/true);
  return activate(residual.defined() ? x.add_(residual) : x, activation);
}

void require_several_values(const at::Tensor& input) {
  if (input.numel() == input.size(1)) {
    refuse("BatchNorm cannot train on one value per channel, which a micro-batch of one image ",
           "comes to at this size; raise train.micro_batch, train.global_batch or data.image_size");
  }
}

at::Tensor activate(const at::Tensor& input, Activation activation) {
  if (activation == Activation::kRelu) return input.relu_();
  if (activation == Activation::kSilu) return at::silu(input);
  return activation == Activation::kHardSwish ? at::hardswish(input) : input;
}

}  // namespace cairn::kernels
