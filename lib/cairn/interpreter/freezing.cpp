#include <algorithm>

#include "cairn/interpreter/effects.h"
#include "cairn/interpreter/rewrites.h"

namespace cairn {
namespace {

void switch_to_evaluation(Step& step) {
  // Without running statistics, a normalisation uses those of the batch in both modes.
  const Operand* const statistics = step.find("running_mean");
  if (statistics != nullptr && statistics->is_none()) return;
  for (const char* flag : {"train", "training", "use_input_stats"}) {
    if (Operand* const found = step.find(flag)) *found = Operand::of(false);
  }
  if (Operand* const chance = step.find("dropout_p")) *chance = Operand::of(0.0);
  // Stochastic depth divides this mask by its mean.
  if (step.is("aten::bernoulli_") && step.constant("p").isDouble()) {
    step.kernel = [](torch::jit::Stack& stack) {
      stack = {stack[0].toTensor().fill_(stack[1].toDouble())};
    };
  }
}

}  // namespace

void freeze_modules(Program& program, const std::function<bool(const std::string&)>& trains) {
  const Effects effects(program);
  std::vector<bool> is_state(program.slot_count);
  for (const auto& entry : program.state) is_state[entry.first] = true;
  for (Step& step : program.steps) {
    if (trains(step.module)) continue;
    switch_to_evaluation(step);
    const std::vector<size_t> written = written_slots(step);
    if (written.size() != 1 || !is_state[effects.base_of(written.front())]) continue;
    step.schema = nullptr;
    step.arguments = {Operand::in(written.front())};
    step.kernel = [](torch::jit::Stack& /*stack*/) {};
  }
}

std::vector<std::string> state_outside_linear_layers(const Program& program) {
  const std::vector<std::vector<size_t>> readers = program.readers();
  const auto is_linear = [&](size_t index) {
    return index < program.steps.size() && program.steps[index].is("aten::linear") &&
           !program.steps[index].scope.autocast;
  };
  std::vector<std::string> names;
  for (const auto& [slot, name] : program.state) {
    if (!std::ranges::all_of(readers[slot], is_linear)) names.push_back(name);
  }
  return names;
}

}  // namespace cairn
