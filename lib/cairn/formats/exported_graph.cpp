#include "cairn/formats/exported_graph.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "cairn/core/error.h"

namespace cairn {
namespace {

using GraphJson = nlohmann::json;

/// The schema's unions are objects with one key.
std::pair<std::string, const GraphJson&> alternative_of(const GraphJson& value) {
  if (!value.is_object() || value.size() != 1) fail("a value of the graph is not of one kind");
  return {value.begin().key(), value.front()};
}

double exported_number(const GraphJson& value) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (value == "Infinity") return kInfinity;
  if (value == "-Infinity") return -kInfinity;
  return value == "NaN" ? std::numeric_limits<double>::quiet_NaN() : value.get<double>();
}

c10::IValue exported_constant(const std::string& kind, const GraphJson& value) {
  if (kind == "as_none") return {};
  if (kind == "as_int") return value.get<int64_t>();
  if (kind == "as_float") return exported_number(value);
  if (kind == "as_bool") return value.get<bool>();
  if (kind == "as_string") return value.get<std::string>();
  if (kind == "as_scalar_type") return exported_type(value.get<int64_t>());
  if (kind == "as_device") return at::Device(at::kCPU);  // It stands for the run's device.
  if (kind == "as_layout" && value == 7) return at::kStrided;
  if (kind == "as_complex") {
    return c10::complex(exported_number(value.at("real")), exported_number(value.at("imag")));
  }
  constexpr std::array kFormats{at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast,
                                at::MemoryFormat::ChannelsLast3d, at::MemoryFormat::Preserve};
  if (kind == "as_memory_format" && value >= 1 && value <= kFormats.size()) {
    return kFormats.at(value.get<size_t>() - 1);
  }
  fail("Cairn cannot take a value of the kind ", in_quotes(kind));
}

/// The stack is "KEY,PATH,CLASS" for each module from the outermost on, with semicolons between.
std::string innermost_module(const GraphJson& node) {
  const std::string stack = node.contains("metadata")
                                ? node.at("metadata").value("nn_module_stack", std::string())
                                : std::string();
  const std::string last = stack.substr(stack.rfind(';') + 1);
  const size_t start = last.find(',') + 1;
  const std::string path = last.substr(start, last.find(',', start) - start);
  return path.starts_with("_empty_nn_module_stack") ? "" : path;
}

/// Reads one graph, and those inside it, into one list of nodes.
class GraphReader {
 public:
  GraphReader(ExportedGraph& into, CallScope scope) : into_(into), scope_(std::move(scope)) {}

  /// Returns the graph's outputs.
  std::vector<Operand> read(const GraphJson& graph, const std::vector<Operand>& inputs) {
    bind(graph.at("inputs"), inputs);
    for (const GraphJson& node : graph.at("nodes")) read_node(node);
    std::vector<Operand> outputs;
    for (const GraphJson& output : graph.at("outputs")) outputs.push_back(use(output));
    return outputs;
  }

 private:
  using Lookup = std::function<Operand(const std::string& name)>;

  static Operand operand_of(const std::string& kind, const GraphJson& value, const Lookup& named) {
    if (kind == "as_tensor") return named(value.at("name").get<std::string>());
    if (kind == "as_name") return named(value.get<std::string>());
    if (kind.ends_with('s')) {
      std::vector<Operand> items;
      for (const GraphJson& item : value.get_ref<const GraphJson::array_t&>()) {
        items.push_back(operand_of(kind.substr(0, kind.size() - 1), item, named));
      }
      return Operand::list(std::move(items));
    }
    if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") {
      return operand_of(value, named);
    }
    return Operand::of(exported_constant(kind, value));
  }

  static Operand operand_of(const GraphJson& argument, const Lookup& named) {
    const auto [kind, value] = alternative_of(argument);
    return operand_of(kind, value, named);
  }

  Operand use(const GraphJson& argument) const {
    return operand_of(argument, [this](const std::string& name) {
      const auto found = values_.find(name);
      if (found == values_.end()) fail(in_quotes(name), " is used before it is computed");
      return found->second;
    });
  }

  Operand define(const GraphJson& result) {
    return operand_of(result, [this](const std::string& name) {
      return values_[name] = Operand::in(into_.slot_count++);
    });
  }

  /// Makes the names stand for those values, in their order.
  void bind(const GraphJson& names, const std::vector<Operand>& values) {
    size_t next = 0;
    for (const GraphJson& one : names) {
      const Operand bound = operand_of(one, [&](const std::string& name) {
        if (next >= values.size() || values[next].items) fail(in_quotes(name), " has no value");
        return values_[name] = values[next++];
      });
      if (!bound.slot && !bound.items && alternative_of(one).first == "as_none") ++next;
    }
  }

  /// Adds a call of one of Python's functions, and returns its result.
  Operand call(const char* target, const std::vector<Operand>& arguments) {
    GraphNode node{.target = target,
                   .module = {},
                   .arguments = {},
                   .results = {Operand::in(into_.slot_count++)},
                   .scope = scope_};
    for (const Operand& argument : arguments) node.arguments.emplace_back("", argument);
    return add(std::move(node)).results.front();
  }

  const GraphNode& add(GraphNode node) {
    if (into_.nodes.size() >= ExportedGraph::kMaxNodes) {
      fail("a graph has over ", ExportedGraph::kMaxNodes, " operations");
    }
    return into_.nodes.emplace_back(std::move(node));
  }

  void read_node(const GraphJson& json) {
    constexpr std::string_view kBlock = "torch.ops.higher_order.";
    GraphNode node{.target = json.at("target").get<std::string>(),
                   .module = innermost_module(json),
                   .arguments = {},
                   .results = {},
                   .scope = scope_};
    if (node.target.starts_with(kBlock)) {
      bind(json.at("outputs"), read_block(node.target.substr(kBlock.size()), json.at("inputs")));
      return;
    }
    try {
      for (const GraphJson& input : json.at("inputs")) {
        node.arguments.emplace_back(input.at("name").get<std::string>(), use(input.at("arg")));
      }
      for (const GraphJson& output : json.at("outputs")) node.results.push_back(define(output));
    } catch (const Error& error) {
      fail("in a call of ", node.target, ", ", error.what());
    }
    add(std::move(node));
  }

  std::vector<Operand> read_block(const std::string& kind, const GraphJson& inputs) {
    const auto argument = [&inputs](size_t index) -> const GraphJson& {
      return inputs.at(index).at("arg");
    };
    // The graph at `index` takes the arguments from `first` on.
    const auto read_inner = [&](size_t index, size_t first, const CallScope& scope) {
      std::vector<Operand> operands;
      for (size_t i = first; i < inputs.size(); ++i) {
        const Operand operand = use(argument(i));
        std::ranges::copy(operand.items.value_or(std::vector{operand}),
                          std::back_inserter(operands));
      }
      return GraphReader(into_, scope).read(argument(index).at("as_graph").at("graph"), operands);
    };
    CallScope scope = scope_;
    if (kind == "wrap_with_set_grad_enabled") {
      scope.grad = argument(0).at("as_bool").get<bool>();
      return read_inner(1, 2, scope);
    }
    if (kind == "wrap_with_autocast") {
      scope.autocast = {.device = argument(0).at("as_string").get<std::string>(),
                        .enabled = argument(2).at("as_bool").get<bool>(),
                        .type = {}};
      if (argument(1).contains("as_scalar_type")) {
        scope.autocast->type = exported_type(argument(1).at("as_scalar_type").get<int64_t>());
      }
      return read_inner(4, 5, scope);
    }
    if (kind != "cond") fail("Cairn cannot run the construct torch.ops.higher_order.", kind);

    const Operand truth = call("_operator.truth", {use(argument(0))});
    scope.conditions.emplace_back(truth.slot.value(), true);
    std::vector<Operand> results = read_inner(1, 3, scope);
    scope.conditions.back().second = false;
    const std::vector<Operand> otherwise = read_inner(2, 3, scope);
    if (results.size() != otherwise.size()) fail("the branches of torch.cond differ in length");
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = call("torch.sym_ite", {truth, results[i], otherwise[i]});
    }
    return results;
  }

  ExportedGraph& into_;
  CallScope scope_;
  std::map<std::string, Operand> values_;
};

}  // namespace

at::ScalarType exported_type(int64_t number) {
  constexpr std::array kTypes{at::kByte,        at::kChar,         at::kShort,         at::kInt,
                              at::kLong,        at::kHalf,         at::kFloat,         at::kDouble,
                              at::kComplexHalf, at::kComplexFloat, at::kComplexDouble, at::kBool,
                              at::kBFloat16};
  if (number < 1 || number > std::ssize(kTypes)) {
    fail("Cairn cannot compute in the type with the number ", number);
  }
  return kTypes.at(static_cast<size_t>(number - 1));
}

ExportedGraph parse_exported_graph(const nlohmann::json& program) {
  constexpr int kSchema = 8;
  if (const auto major = program.at("schema_version").at("major").get<int64_t>();
      major != kSchema) {
    fail("it has version ", major, " of torch.export's schema, and Cairn reads version ", kSchema);
  }
  ExportedGraph graph;
  std::vector<Operand> inputs;
  const GraphJson& module = program.at("graph_module");
  for (const GraphJson& input : module.at("signature").at("input_specs")) {
    const auto [kind, spec] = alternative_of(input);
    if (kind == "user_input") {
      graph.inputs.push_back(graph.slot_count);
    } else if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      graph.state.emplace_back(graph.slot_count, spec.at(kind + "_name").get<std::string>());
    } else {
      fail("Cairn cannot give a graph an input of the kind ", in_quotes(kind));
    }
    inputs.push_back(Operand::in(graph.slot_count++));
  }
  for (const Operand& output : GraphReader(graph, {}).read(module.at("graph"), inputs)) {
    if (!output.slot) fail("a graph returns something that is not a tensor");
    graph.outputs.push_back(*output.slot);
  }
  if (graph.outputs.empty()) fail("a graph returns nothing");
  return graph;
}

}  // namespace cairn
