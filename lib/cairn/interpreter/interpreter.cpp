#include "cairn/interpreter/interpreter.h"

#include <c10/core/GradMode.h>

#include <algorithm>

#include "cairn/core/error.h"
#include "cairn/device/autocast.h"
#include "cairn/interpreter/rewrites.h"

namespace cairn {
namespace {

/// Returns the precision that a block of `torch.autocast` has on the run's device, if it applies.
std::optional<std::string> precision_in(const CallScope::Autocast& block, at::Device device) {
  if (!block.enabled) return "fp32";
  if (block.device == "cuda" && device.is_cpu()) return std::nullopt;
  if (block.type == at::kFloat) return "fp32";
  return block.type == at::kHalf ? "fp16" : "bf16";
}

}  // namespace

c10::IValue Interpreter::Frame::read(const Operand& operand) const {
  if (operand.slot) return values[*operand.slot];
  if (!operand.items) return operand.constant.isDevice() ? device : operand.constant;
  const c10::impl::GenericList list(c10::AnyType::get());
  list.reserve(operand.items->size());
  for (const Operand& item : *operand.items) list.push_back(read(item));
  return list;
}

void Interpreter::Frame::write(const Operand& operand, c10::IValue value) {
  if (operand.slot) {
    values[*operand.slot] = std::move(value);
  } else if (operand.items) {
    const c10::ArrayRef<c10::IValue> items = value.toListRef();
    TORCH_CHECK(items.size() == operand.items->size(), "it gave ", items.size(),
                " tensors, and was traced with ", operand.items->size());
    for (size_t i = 0; i < items.size(); ++i) write((*operand.items)[i], items[i]);
  }
}

Interpreter::Interpreter(Program program, const std::map<std::string, at::Tensor>& state,
                         bool fuses)
    : program_(std::move(program)), initial_(program_.slot_count) {
  if (fuses) fuse_kernels(program_);
  last_uses_.resize(program_.steps.size() + 1);
  std::set<size_t> parameters;
  for (const auto& [slot, name] : program_.state) {
    initial_[slot] = state.at(name);
    if (state.at(name).requires_grad()) parameters.insert(slot);
  }
  const std::vector<std::vector<size_t>> readers = program_.readers();
  for (size_t slot = 0; slot < readers.size(); ++slot) {
    if (!readers[slot].empty()) last_uses_[readers[slot].back()].push_back(slot);
  }
  for (size_t index = 0; index < program_.steps.size(); ++index) {
    for (const size_t slot : program_.steps[index].fills()) {
      if (readers[slot].empty()) last_uses_[index].push_back(slot);
    }
  }
  if (!program_.inputs.empty()) segments_ = find_segments(program_, parameters);
}

std::vector<at::Tensor> Interpreter::run(const std::vector<at::Tensor>& inputs,
                                         const BlockRunner& run_block) const {
  TORCH_CHECK(inputs.size() == program_.inputs.size(), "a graph takes ", program_.inputs.size(),
              " tensors, and was given ", inputs.size());
  Frame frame{.values = initial_, .device = inputs.front().device()};
  for (size_t i = 0; i < inputs.size(); ++i) frame.values[program_.inputs[i]] = inputs[i];
  size_t done = 0;
  for (size_t i = 0; run_block && i < segments_.size(); ++i) {
    run_segment(segments_[i], frame, run_block);
    done = segments_[i].end;
  }
  run_steps(done, program_.steps.size(), frame);
  std::vector<at::Tensor> outputs;
  outputs.reserve(program_.outputs.size());
  for (const size_t slot : program_.outputs) outputs.push_back(frame.values[slot].toTensor());
  return outputs;
}

void Interpreter::run_segment(const Segment& segment, Frame& frame,
                              const BlockRunner& run_block) const {
  const at::Tensor input = std::exchange(frame.values[segment.input], {}).toTensor();
  // Sizes and constants that the segment computes are needed after it too.
  const auto after = std::make_shared<Frame>(frame);
  const at::Tensor output = run_block(
      [this, segment, before = frame, after](const at::Tensor& x) {
        Frame own = before;
        own.values[segment.input] = x;
        run_steps(segment.first, segment.end, own);
        at::Tensor result = std::exchange(own.values[segment.output], {}).toTensor();
        *after = std::move(own);
        return result;
      },
      input);
  frame = std::move(*after);
  frame.values[segment.output] = output;
}

void Interpreter::run_steps(size_t first, size_t end, Frame& frame) const {
  for (size_t index = first; index < end; ++index) {
    const Step& step = program_.steps[index];
    try {
      run_step(step, frame);
    } catch (c10::Error& error) {
      error.add_context("in " + step.label);
      throw;
    }
    for (const size_t slot : last_uses_[index]) frame.values[slot] = c10::IValue();
  }
}

void Interpreter::run_step(const Step& step, Frame& frame) {
  for (const auto& [slot, wanted] : step.scope.conditions) {
    if (frame.values[slot].toBool() != wanted) return;
  }
  // A block that turns gradients on does not do so in validation, which has no backward pass.
  const c10::AutoGradMode gradients(c10::GradMode::is_enabled() && step.scope.grad.value_or(true));
  std::optional<AutocastScope> autocast;
  if (const auto& block = step.scope.autocast) {
    if (const auto precision = precision_in(*block, frame.device)) {
      autocast.emplace(frame.device.type(), *precision);
    }
  }
  torch::jit::Stack stack;
  stack.reserve(step.arguments.size());
  for (const Operand& argument : step.arguments) stack.push_back(frame.read(argument));
  step.kernel(stack);
  for (size_t i = 0; i < std::min(stack.size(), step.results.size()); ++i) {
    frame.write(step.results[i], std::move(stack[i]));
  }
}

}  // namespace cairn
