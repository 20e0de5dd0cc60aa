#include "cairn/interpreter/program.h"

#include <map>

#include "cairn/core/error.h"
#include "cairn/interpreter/operators.h"

namespace cairn {

const Operand* Step::find(std::string_view name) const {
  const auto index = schema == nullptr ? std::nullopt : schema->argumentIndexWithName(name);
  return index ? &arguments[static_cast<size_t>(*index)] : nullptr;
}

Operand* Step::find(std::string_view name) {
  return const_cast<Operand*>(std::as_const(*this).find(name));
}

std::optional<size_t> Step::slot_of(std::string_view name) const {
  const Operand* const found = find(name);
  return found == nullptr ? std::nullopt : found->slot;
}

c10::IValue Step::constant(std::string_view name) const {
  const Operand* const found = find(name);
  return found == nullptr ? c10::IValue() : found->constant;
}

std::vector<size_t> Step::reads() const {
  std::vector<size_t> slots;
  for (const Operand& argument : arguments) argument.add_slots(slots);
  for (const auto& condition : scope.conditions) slots.push_back(condition.first);
  return slots;
}

std::vector<size_t> Step::fills() const {
  std::vector<size_t> slots;
  for (const Operand& result : results) result.add_slots(slots);
  return slots;
}

Program::Program(const ExportedGraph& graph)
    : slot_count(graph.slot_count),
      state(graph.state),
      inputs(graph.inputs),
      outputs(graph.outputs) {
  std::map<std::string, std::string> problems;
  for (const GraphNode& node : graph.nodes) {
    // These state the type and the device that a tensor had when the graph was traced.
    if (node.target == "torch.ops.aten._assert_tensor_metadata.default") continue;
    try {
      steps.push_back(make_step(node));
    } catch (const Error& error) {
      problems.emplace(node.target, error.what());
    }
  }
  std::vector<std::string> lines;
  lines.reserve(problems.size());
  for (const auto& problem : problems) lines.push_back(problem.second);
  if (!lines.empty()) fail(join_some(lines));
}

std::vector<std::vector<size_t>> Program::readers() const {
  std::vector<std::vector<size_t>> found(slot_count);
  for (size_t index = 0; index < steps.size(); ++index) {
    for (const size_t slot : steps[index].reads()) found[slot].push_back(index);
  }
  for (const size_t slot : outputs) found[slot].push_back(steps.size());
  return found;
}

}  // namespace cairn
