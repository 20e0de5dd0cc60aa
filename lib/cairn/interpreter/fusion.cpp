#include <ATen/ops/conv2d.h>

#include <algorithm>

#include "cairn/interpreter/effects.h"
#include "cairn/interpreter/rewrites.h"
#include "cairn/kernels/kernels.h"

namespace cairn {
namespace {

using torch::jit::Stack;

/// Returns the argument if it is a list of constant integers, and otherwise an empty list.
std::vector<int64_t> integers_in(const Step& step, std::string_view name) {
  const Operand* const found = step.find(name);
  if (found == nullptr) return {};
  if (found->constant.isIntList()) return found->constant.toIntVector();
  std::vector<int64_t> values;
  for (const Operand& item : found->items.value_or(std::vector{*found})) {
    if (!item.constant.isInt()) return {};
    values.push_back(item.constant.toInt());
  }
  return values;
}

/// Returns the number that the argument has for both sides of an image, or -1.
int64_t for_both_sides(const Step& step, std::string_view name) {
  const std::vector<int64_t> values = integers_in(step, name);
  return !values.empty() && values.front() == values.back() ? values.front() : -1;
}

/// Makes `faster` compute the step's one result, unless it returns an undefined tensor.
void try_first(Step& step, std::function<at::Tensor(const Stack&)> faster) {
  step.kernel = [faster = std::move(faster), plain = std::move(step.kernel)](Stack& stack) {
    if (at::Tensor result = faster(stack); result.defined()) {
      stack = {std::move(result)};
    } else {
      plain(stack);
    }
  };
}

bool is_images(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().dim() == 4;
}

void use_convolution_kernels(Step& step) {
  const int64_t stride = for_both_sides(step, "stride");
  const int64_t padding = for_both_sides(step, "padding");
  const int64_t groups = for_both_sides(step, "groups");
  if (stride < 1 || padding < 0 || groups < 1 || for_both_sides(step, "dilation") != 1) return;
  try_first(step, [=](const Stack& stack) -> at::Tensor {
    if (!is_images(stack[0]) || !is_images(stack[1])) return {};
    const at::Tensor& weight = stack[1].toTensor();
    if (weight.size(2) != 2 * padding + 1 || weight.size(3) != weight.size(2)) return {};
    if (stack[2].isNone()) return kernels::convolve(stack[0].toTensor(), weight, stride, groups);
    return kernels::convolve(stack[0].toTensor(), weight, stack[2].toTensor(), stride, groups);
  });
}

/// In channels-last, oneDNN's backward pass of a strided 1 x 1 convolution writes past its memory
/// if the input's channels do not fill a vector. Taking the pixels first avoids that kernel.
void avoid_narrow_strided_pointwise(Step& step) {
  constexpr int64_t kWidestVector = 16;
  const std::vector<int64_t> strides = integers_in(step, "stride");
  if (strides.empty() || for_both_sides(step, "stride") == 1 ||
      for_both_sides(step, "padding") != 0 || for_both_sides(step, "groups") != 1) {
    return;
  }
  try_first(step, [strides](const Stack& stack) -> at::Tensor {
    if (!is_images(stack[0]) || !is_images(stack[1])) return {};
    const at::Tensor& weight = stack[1].toTensor();
    if (!weight.is_cpu() || weight.size(1) >= kWidestVector ||
        weight.size(2) * weight.size(3) > 1) {
      return {};
    }
    const at::Tensor pixels =
        stack[0].toTensor().slice(2, 0, {}, strides.front()).slice(3, 0, {}, strides.back());
    return at::conv2d(pixels.contiguous(at::MemoryFormat::ChannelsLast), weight,
                      stack[2].toOptional<at::Tensor>());
  });
}

void use_average_kernel(Step& step) {
  std::vector<int64_t> dimensions = integers_in(step, "dim");
  for (int64_t& dimension : dimensions) dimension += dimension < 0 ? 4 : 0;
  std::ranges::sort(dimensions);
  const bool pools =
      step.is("aten::adaptive_avg_pool2d") && for_both_sides(step, "output_size") == 1;
  const bool averages = step.is("aten::mean") && dimensions == std::vector<int64_t>{2, 3} &&
                        step.constant("keepdim").isBool() && step.constant("dtype").isNone();
  if (!pools && !averages) return;
  try_first(step, [keeps = pools || step.constant("keepdim").toBool()](const Stack& stack) {
    if (!is_images(stack[0]) || stack[0].toTensor().is_contiguous()) return at::Tensor();
    const at::Tensor mean = kernels::global_average(stack[0].toTensor());
    return keeps ? mean : mean.flatten(1);
  });
}

at::Tensor scale_by_gate(const Stack& stack) {
  if (!is_images(stack[0]) || !is_images(stack[1])) return {};
  const bool gate_is_first = stack[0].toTensor().numel() < stack[1].toTensor().numel();
  const at::Tensor& input = stack[gate_is_first ? 1 : 0].toTensor();
  const at::Tensor& gate = stack[gate_is_first ? 0 : 1].toTensor();
  return gate.sizes() == at::IntArrayRef{input.size(0), input.size(1), 1, 1}
             ? kernels::scale_channels(input, gate)
             : at::Tensor();
}

/// A view that the traced layout allowed may need a copy in another.
void let_view_copy(Step& step) {
  try_first(step, [](const Stack& stack) {
    const at::Tensor& input = stack[0].toTensor();
    if (stack[1].isTensor()) return input.reshape_as(stack[1].toTensor());
    std::vector<int64_t> sizes;
    for (const c10::IValue& size : stack[1].toListRef()) sizes.push_back(size.toInt());
    return input.reshape(sizes);
  });
}

kernels::Activation activation_of(const Step& step) {
  using enum kernels::Activation;
  if (step.is("aten::relu") || step.is("aten::relu_")) return kRelu;
  if (step.is("aten::hardswish") || step.is("aten::hardswish_")) return kHardSwish;
  return step.is("aten::silu") || step.is("aten::silu_") ? kSilu : kNone;
}

/// Its arguments are the input, the weight, the bias, the two statistics and the residual.
struct FusedNormStep {
  void operator()(Stack& stack) const {
    const at::Tensor& input = stack[0].toTensor();
    if (training) kernels::require_several_values(input);
    const kernels::NormState state{.weight = stack[1].toTensor(),
                                   .bias = stack[2].toTensor(),
                                   .running_mean = stack[3].toTensor(),
                                   .running_var = stack[4].toTensor(),
                                   .momentum = momentum,
                                   .eps = eps};
    const at::Tensor residual = stack[5].isNone() ? at::Tensor() : stack[5].toTensor();
    if (!residual.defined() ||
        (residual.sizes() == input.sizes() && residual.dtype() == input.dtype())) {
      stack = {kernels::batch_norm(input, state, training, activation, residual)};
      return;
    }
    const at::Tensor alone =
        kernels::batch_norm(input, state, training, kernels::Activation::kNone, {});
    stack = {
        kernels::activate(adds_in_place ? alone.add_(residual) : alone.add(residual), activation)};
  }

  bool training = false;
  double momentum = 0;
  double eps = 0;
  bool adds_in_place = false;
  kernels::Activation activation = kernels::Activation::kNone;
};

/// Joins each BatchNorm with the residual sum and the activation that follow it.
class NormFuser {
 public:
  explicit NormFuser(Program& program)
      : steps_(program.steps),
        effects_(program),
        readers_(program.readers()),
        is_taken_(steps_.size()) {}

  void fuse() {
    for (size_t index = 0; index < steps_.size(); ++index) {
      if (steps_[index].is("aten::batch_norm")) fuse_from(index);
    }
    std::erase_if(steps_, [](const Step& step) { return !step.kernel; });
  }

 private:
  /// Returns the only step that reads the result of step `last`, if the BatchNorm at `norm` may
  /// wait until then.
  std::optional<size_t> follower(size_t norm, size_t last) const {
    const std::vector<size_t> results = steps_[last].fills();
    if (results.size() != 1 || readers_[results[0]].size() != 1) return std::nullopt;
    const size_t next = readers_[results[0]][0];
    if (next == steps_.size() || is_taken_[next] || steps_[next].scope != steps_[norm].scope) {
      return std::nullopt;
    }
    for (const size_t slot : steps_[norm].reads()) {
      if (effects_.is_written(slot, norm + 1, next)) return std::nullopt;
    }
    for (const size_t statistic : written_slots(steps_[norm])) {
      if (readers_[statistic].back() > norm) return std::nullopt;
    }
    return next;
  }

  /// Returns the other operand, if the step adds one to `slot` and leaves that operand as it is.
  static std::optional<size_t> residual_in(const Step& step, size_t slot) {
    const c10::IValue factor = step.constant("alpha");
    if (!factor.isInt() || factor.toInt() != 1 || step.schema->overload_name() != "Tensor") {
      return std::nullopt;
    }
    if (step.slot_of("self") == slot && (step.is("aten::add") || step.is("aten::add_"))) {
      return step.slot_of("other");
    }
    return step.is("aten::add") ? step.slot_of("self") : std::nullopt;
  }

  void fuse_from(size_t index) {
    Step fused = steps_[index];
    if (!fused.constant("training").isBool() || !fused.constant("momentum").isDouble() ||
        !fused.constant("eps").isDouble() || fused.fills().size() != 1) {
      return;
    }
    FusedNormStep kernel{.training = fused.constant("training").toBool(),
                         .momentum = fused.constant("momentum").toDouble(),
                         .eps = fused.constant("eps").toDouble()};
    fused.arguments.resize(5);
    if (!std::ranges::all_of(fused.arguments, [](const Operand& one) { return !!one.slot; })) {
      return;
    }
    fused.arguments.emplace_back();

    std::vector<size_t> chain{index};
    std::optional<size_t> next = follower(index, index);
    if (const auto residual = next ? residual_in(steps_[*next], fused.fills()[0]) : std::nullopt) {
      fused.arguments.back() = Operand::in(*residual);
      kernel.adds_in_place = steps_[*next].is("aten::add_");
      chain.push_back(next.value());
      next = follower(index, chain.back());
      if (next && effects_.is_written(*residual, chain.back(), *next)) next.reset();
    }
    if (next) kernel.activation = activation_of(steps_[*next]);
    if (kernel.activation != kernels::Activation::kNone) chain.push_back(next.value());

    fused.schema = nullptr;
    fused.kernel = kernel;
    fused.results = steps_[chain.back()].results;
    for (const size_t member : chain) {
      steps_[member].kernel = nullptr;
      is_taken_[member] = true;
    }
    steps_[chain.back()] = std::move(fused);
  }

  std::vector<Step>& steps_;
  Effects effects_;
  std::vector<std::vector<size_t>> readers_;
  std::vector<bool> is_taken_;
};

}  // namespace

void fuse_kernels(Program& program) {
  NormFuser(program).fuse();
  fuse_token_kernels(program);
  for (Step& step : program.steps) {
    if (step.schema == nullptr || step.find("out") != nullptr) continue;
    if (step.is("aten::conv2d")) {
      use_convolution_kernels(step);
      avoid_narrow_strided_pointwise(step);
    }
    if (step.is("aten::mul")) try_first(step, scale_by_gate);
    if (step.is("aten::view") || step.is("aten::view_as")) let_view_copy(step);
    use_average_kernel(step);
  }
}

}  // namespace cairn
