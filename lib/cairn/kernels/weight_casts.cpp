#include "cairn/kernels/weight_casts.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include "cairn/kernels/gpu/launcher.h"
#include "cairn/kernels/gradient_sink.h"
#include "cairn/kernels/support.h"

namespace cairn::kernels {
namespace {

thread_local const WeightCasts::Scope* innermost_casts = nullptr;

/// Stands for a cast that is made already.
struct LoweredWeight : torch::autograd::Function<LoweredWeight> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& weight,
                            const at::Tensor* values, int64_t offset) {
    context->save_for_backward({weight});
    return values->as_strided(weight.sizes(), weight.strides(), offset).variable_data();
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const GradientSink sink(context->get_saved_variables().front());
    sink.tensor().add_(gradients[0]);
    return {sink.for_autograd(), {}, {}};
  }
};

}  // namespace

WeightCasts::WeightCasts(const std::vector<at::Tensor>& weights) {
  if (weights.empty() || !uses_gpu_kernels(weights.front().device())) return;
  const gpu::Operation op("cairn::cast_weights", weights.front().device());
  constexpr int64_t kAlignment = 128;  // cuDNN's fastest kernels ask for no more.
  std::vector<grid::CastSpan> spans;
  for (const at::Tensor& weight : weights) {
    if (!offsets_.emplace(weight.unsafeGetTensorImpl(), length_).second) continue;
    for (int64_t first = 0; first < weight.numel(); first += grid::kSpanLength) {
      spans.push_back({.weights = op.at<float>(weight) + first,
                       .offset = length_ + first,
                       .length = static_cast<int32_t>(
                           std::min<int64_t>(grid::kSpanLength, weight.numel() - first))});
    }
    length_ += (weight.numel() + kAlignment - 1) / kAlignment * kAlignment;
  }
  spans_ = table_on(weights.front().device(), spans);
  first_ = weights.front();
  home_ = first_.const_data_ptr();
}

WeightCasts::Scope::Scope(const WeightCasts& casts) : casts_(casts), outer_(innermost_casts) {
  const at::Tensor& spans = casts.spans_;
  if (spans.defined() && casts.first_.const_data_ptr() == casts.home_ &&
      at::autocast::is_autocast_enabled(spans.device().type())) {
    const gpu::Operation op("cairn::cast_weights", spans.device());
    const at::ScalarType type = at::autocast::get_autocast_dtype(spans.device().type());
    values_ = at::empty({casts.length_}, spans.options().dtype(type));
    const auto cast_to = [&]<class T>(T) {
      op.launch({grid::CastWeights<T>{.spans = op.at<grid::CastSpan>(spans),
                                      .span_count = static_cast<int>(spans.size(0)),
                                      .result = op.at<T>(values_)}});
    };
    type == at::kHalf ? cast_to(c10::Half{}) : cast_to(c10::BFloat16{});
  }
  innermost_casts = this;
}

WeightCasts::Scope::~Scope() {
  innermost_casts = outer_;
}

at::Tensor WeightCasts::Scope::find(const at::Tensor& weight) const {
  const auto found = casts_.offsets_.find(weight.unsafeGetTensorImpl());
  // A model may leave autocast, or change its type, for some of its layers.
  const bool is_wanted =
      values_.defined() && at::autocast::is_autocast_enabled(values_.device().type()) &&
      at::autocast::get_autocast_dtype(values_.device().type()) == values_.scalar_type();
  return is_wanted && found != casts_.offsets_.end()
             ? LoweredWeight::apply(weight, &values_, found->second)
             : weight;
}

at::Tensor lowered(const at::Tensor& weight) {
  return innermost_casts == nullptr ? weight : innermost_casts->find(weight);
}

}  // namespace cairn::kernels
