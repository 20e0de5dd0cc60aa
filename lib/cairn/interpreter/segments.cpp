#include "cairn/interpreter/segments.h"

#include <algorithm>

#include "cairn/interpreter/effects.h"

namespace cairn {
namespace {

bool gives_only_sizes(const Step& step) {
  return step.schema != nullptr && step.schema->name().starts_with("aten::sym_");
}

}  // namespace

std::vector<Segment> find_segments(const Program& program, const std::set<size_t>& parameters) {
  constexpr size_t kMinSteps = 4;
  const Effects effects(program);
  const std::vector<std::vector<size_t>> readers = program.readers();
  std::vector<Segment> segments;
  Segment open{.first = 0, .end = 0, .input = program.inputs.front(), .output = 0};
  // A second backward pass would reach a parameter twice, so one counts until its last use.
  // Any segment may read the inputs of a program that has several, since they need no gradient.
  std::set<size_t> live;
  if (program.inputs.size() == 1) live.insert(open.input);
  const auto is_written = [&](size_t slot, size_t from) {
    return effects.is_written(slot, from, program.steps.size());
  };
  if (std::ranges::any_of(program.inputs, [&](size_t slot) { return is_written(slot, 0); })) {
    return {};
  }
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    bool is_active = false;
    for (const size_t slot : step.reads()) {
      if (parameters.contains(slot)) live.insert(slot);
      is_active = is_active || live.contains(slot);
    }
    for (const size_t slot : step.fills()) {
      // A tensor that is filled in later may be filled with activations.
      if ((is_active && !gives_only_sizes(step)) || is_written(slot, 0)) live.insert(slot);
    }
    std::erase_if(
        live, [&](size_t slot) { return readers[slot].empty() || readers[slot].back() <= index; });

    const std::vector<size_t> results = step.fills();
    if (index + 1 - open.first < kMinSteps || results.size() != 1 || live != std::set{results[0]} ||
        !step.scope.conditions.empty() || is_written(results[0], index + 1)) {
      continue;
    }
    open.end = index + 1;
    open.output = results[0];
    segments.push_back(open);
    open = {.first = open.end, .end = 0, .input = open.output, .output = 0};
  }
  return segments;
}

}  // namespace cairn
