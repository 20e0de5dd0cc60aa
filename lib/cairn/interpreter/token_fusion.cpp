#include <algorithm>
#include <set>

#include "cairn/interpreter/effects.h"
#include "cairn/interpreter/rewrites.h"
#include "cairn/kernels/tokens.h"

namespace cairn {
namespace {

void use_linear_kernel(Step& step, bool gelu) {
  step.kernel = [gelu](torch::jit::Stack& stack) {
    stack = {kernels::linear(stack[0].toTensor(), stack[1].toTensor(),
                             stack[2].toOptional<at::Tensor>().value_or(at::Tensor()), gelu)};
  };
}

bool is_exact_gelu(const Step& step) {
  const c10::IValue form = step.constant("approximate");
  return step.is("aten::gelu") && step.find("out") == nullptr && form.isString() &&
         form.toStringRef() == "none";
}

void use_attention_kernel(Step& step) {
  step.kernel = [plain = std::move(step.kernel)](torch::jit::Stack& stack) {
    const bool is_simple =
        stack[3].isNone() && stack[4].toScalar().toDouble() == 0 && !stack[5].toBool();
    if (!is_simple || stack[7].toBool()) {
      plain(stack);
      return;
    }
    stack = {kernels::attention(
        stack[0].toTensor(), stack[1].toTensor(), stack[2].toTensor(),
        stack[6].isNone() ? std::nullopt : std::optional(stack[6].toScalar().toDouble()))};
  };
}

/// Joins each LayerNorm with the residual stream that passes it, so that their gradients are added
/// in one pass, and every second one with the sum before it. The other sums remain as the places
/// where activation checkpointing can cut.
class LayerNormFuser {
 public:
  explicit LayerNormFuser(Program& program)
      : steps_(program.steps), effects_(program), readers_(program.readers()) {}

  void fuse() {
    for (size_t index = 0; index < steps_.size(); ++index) {
      if (suits(steps_[index], index)) fuse_at(index);
      for (const size_t slot : steps_[index].fills()) computed_.insert(slot);
    }
    std::erase_if(steps_, [](const Step& step) { return !step.kernel; });
  }

 private:
  bool suits(const Step& step, size_t index) const {
    const std::optional<size_t> input = step.slot_of("input");
    return step.is("aten::layer_norm") && step.scope == CallScope() && input &&
           computed_.contains(*input) && !effects_.is_written(*input, index, steps_.size()) &&
           step.slot_of("weight") && step.slot_of("bias") && step.constant("eps").isDouble() &&
           step.fills().size() == 1;
  }

  static bool is_plain_sum(const Step& step, size_t slot) {
    const c10::IValue factor = step.constant("alpha");
    return step.is("aten::add") && step.schema->overload_name() == "Tensor" && factor.isInt() &&
           factor.toInt() == 1 && step.scope == CallScope() && step.slot_of("self") &&
           step.slot_of("other") && step.fills() == std::vector{slot};
  }

  bool feeds_only_linear_layers(size_t slot) const {
    return std::ranges::all_of(readers_[slot], [&](size_t reader) {
      return reader < steps_.size() && steps_[reader].is("aten::linear") &&
             steps_[reader].slot_of("input") == slot && steps_[reader].scope == CallScope();
    });
  }

  void fuse_at(size_t index) {
    Step& step = steps_[index];
    Step& before = steps_[index - 1];
    const size_t sum = step.slot_of("input").value();
    const size_t output = step.fills()[0];
    adds_ = !adds_ && is_plain_sum(before, sum);
    step.kernel = [eps = step.constant("eps").toDouble(),
                   feeds_linear = feeds_only_linear_layers(output)](torch::jit::Stack& stack) {
      const kernels::Normalised both = kernels::add_and_normalise(
          stack[0].toTensor(), stack[1].toOptional<at::Tensor>().value_or(at::Tensor()),
          {.weight = stack[2].toTensor(),
           .bias = stack[3].toTensor(),
           .eps = eps,
           .feeds_linear = feeds_linear});
      stack = {both.output, both.sum};
    };
    step.arguments = {adds_ ? before.arguments[0] : Operand::in(sum),
                      adds_ ? before.arguments[1] : Operand(), *step.find("weight"),
                      *step.find("bias")};
    step.results = {Operand::in(output)};
    if (readers_[sum].back() > index) step.results.push_back(Operand::in(sum));
    step.schema = nullptr;
    if (adds_) before.kernel = nullptr;
  }

  std::vector<Step>& steps_;
  Effects effects_;
  std::vector<std::vector<size_t>> readers_;
  std::set<size_t> computed_;
  bool adds_ = false;  ///< Whether the last one has taken its sum.
};

}  // namespace

void fuse_token_kernels(Program& program) {
  LayerNormFuser(program).fuse();
  std::vector<Step>& steps = program.steps;
  const std::vector<std::vector<size_t>> readers = program.readers();
  for (size_t index = 0; index < steps.size(); ++index) {
    Step& step = steps[index];
    if (step.schema == nullptr || step.find("out") != nullptr) continue;
    if (step.is("aten::scaled_dot_product_attention")) use_attention_kernel(step);
    if (!step.is("aten::linear") || step.fills().size() != 1) continue;
    const size_t next = index + 1;
    const bool has_gelu = next < steps.size() && readers[step.fills()[0]] == std::vector{next} &&
                          is_exact_gelu(steps[next]) && steps[next].scope == step.scope;
    use_linear_kernel(step, has_gelu);
    if (!has_gelu) continue;
    step.results = steps[next].results;
    steps[next].kernel = nullptr;
  }
  std::erase_if(steps, [](const Step& step) { return !step.kernel; });
}

}  // namespace cairn
