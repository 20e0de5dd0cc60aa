#pragma once

#include <ATen/core/ivalue.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

// A graph of `torch.export` as a flat list of calls. Each value that it computes has a numbered
// slot, which is filled once.
namespace cairn {

/// An argument or a result of a call: a slot, a constant, or a list of those.
struct Operand {
  static Operand of(c10::IValue constant) {
    return {.slot = {}, .constant = std::move(constant), .items = {}};
  }
  static Operand in(size_t slot) { return {.slot = slot, .constant = {}, .items = {}}; }
  static Operand list(std::vector<Operand> items) {
    return {.slot = {}, .constant = {}, .items = std::move(items)};
  }

  bool is_none() const { return !slot && !items && constant.isNone(); }

  /// Appends the slots that it has at any depth.
  void add_slots(std::vector<size_t>& into) const {
    if (slot) into.push_back(*slot);
    if (!items) return;
    for (const Operand& item : *items) item.add_slots(into);
  }

  std::optional<size_t> slot;
  c10::IValue constant;
  std::optional<std::vector<Operand>> items;
};

/// What the blocks around a call have set: `torch.no_grad`, `torch.autocast` and `torch.cond`.
struct CallScope {
  struct Autocast {
    std::string device;
    bool enabled = false;
    std::optional<at::ScalarType> type;
    bool operator==(const Autocast&) const = default;
  };

  std::optional<bool> grad;
  std::optional<Autocast> autocast;
  /// The call is made only if each of these slots has that truth value.
  std::vector<std::pair<size_t, bool>> conditions;

  bool operator==(const CallScope&) const = default;
};

struct GraphNode {
  /// As in "torch.ops.aten.add.Tensor" or "_operator.mul".
  std::string target;
  /// The path of the innermost module that made the call. It is empty for the model itself.
  std::string module;
  std::vector<std::pair<std::string, Operand>> arguments;
  std::vector<Operand> results;
  CallScope scope;
};

struct ExportedGraph {
  static constexpr size_t kMaxNodes = 200'000;

  size_t slot_count = 0;
  /// The slots of parameters, buffers and constants, with their names in the module.
  std::vector<std::pair<size_t, std::string>> state;
  /// The slots of the caller's tensors.
  std::vector<size_t> inputs;
  std::vector<GraphNode> nodes;
  std::vector<size_t> outputs;
};

/// Reads a program's JSON. It throws `Error` or one of nlohmann's exceptions.
ExportedGraph parse_exported_graph(const nlohmann::json& program);

/// Returns the type that has this number in an exported program, or throws `Error`.
at::ScalarType exported_type(int64_t number);

}  // namespace cairn
