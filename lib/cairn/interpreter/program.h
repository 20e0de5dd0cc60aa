#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <functional>

#include "cairn/formats/exported_graph.h"

namespace cairn {

/// A node of a graph, with the function that computes it.
struct Step {
  /// Replaces the arguments on the stack with the results.
  using Kernel = std::function<void(torch::jit::Stack&)>;

  /// Whether it calls the operator of that name, such as "aten::add_", in any overload.
  bool is(std::string_view name) const { return schema != nullptr && schema->name() == name; }

  /// Returns the operator's argument of that name, or null.
  const Operand* find(std::string_view name) const;
  Operand* find(std::string_view name);

  /// Returns the slot of the argument of that name, if there is such an argument and it is one.
  std::optional<size_t> slot_of(std::string_view name) const;
  /// Returns the argument of that name if it is a constant, and otherwise None.
  c10::IValue constant(std::string_view name) const;

  /// Returns the slots of its arguments and its conditions.
  std::vector<size_t> reads() const;
  /// Returns the slots of its results.
  std::vector<size_t> fills() const;

  /// For messages, as in "aten.add.Tensor in layer1.0".
  std::string label;
  std::string module;
  /// It is null unless the step is one of ATen's operators. The arguments are then all there, in
  /// its order.
  const c10::FunctionSchema* schema = nullptr;
  Kernel kernel;
  std::vector<Operand> arguments;
  std::vector<Operand> results;
  CallScope scope;
};

/// A graph whose operators are all known and allowed. The slots are those of `ExportedGraph`.
struct Program {
  /// It throws `Error`, with the name of every operator that cannot be run.
  explicit Program(const ExportedGraph& graph);

  /// Returns the indices of the steps that read each slot, once for each use. The program's
  /// outputs are read by the index after the last.
  std::vector<std::vector<size_t>> readers() const;

  size_t slot_count;
  std::vector<std::pair<size_t, std::string>> state;
  std::vector<size_t> inputs;
  std::vector<Step> steps;
  std::vector<size_t> outputs;
};

}  // namespace cairn
