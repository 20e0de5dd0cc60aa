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

}  // namespace

void fuse_token_kernels(Program& program) {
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
