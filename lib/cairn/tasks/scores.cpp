#include "cairn/tasks/scores.h"

#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>

namespace cairn {
namespace {

/// Returns "sigmoid" or "softmax" if that is the last thing to have computed the scores, or else
/// "".
std::string squashing_of(const at::Tensor& scores) {
  constexpr std::array kNeutral{"View",   "UnsafeView", "Reshape", "Squeeze", "Unsqueeze",
                                "Select", "Slice",      "ToCopy",  "Clone",   "Alias",
                                "Clamp",  "Cat",        "Mean",    "Upsample"};
  for (auto node = scores.grad_fn(); node && node->num_outputs() > 0;
       node = node->next_edge(0).function) {
    const std::string name = node->name();
    if (name.starts_with("SigmoidBackward") || name.starts_with("LogSigmoidBackward")) {
      return "sigmoid";
    }
    if (name.starts_with("SoftmaxBackward")) return "softmax";
    if (std::ranges::none_of(kNeutral,
                             [&](const char* start) { return name.starts_with(start); })) {
      break;
    }
  }
  return "";
}

}  // namespace

void require_logits(const Config& config, const at::Tensor& scores) {
  if (const std::string last = squashing_of(scores); !last.empty()) {
    refuse(
        config.model.script.value_or(config.model.name), " ends in a ", last,
        config.data.target_mean
            ? ", but Cairn standardises the targets, which then have no bounds; remove that layer"
            : ", but Cairn scores logits and not probabilities; remove that layer, and give a loss "
              "of your own the logits too");
  }
}

std::vector<double> named_class_weights(const Config& config, const ClassList& classes) {
  std::vector<double> weights(classes.size(), 1);
  for (const auto& [name, weight] : config.train.class_weights) {
    const auto found = std::ranges::find(classes, name);
    if (found == classes.end()) {
      const auto near = closest(name, classes);
      config.refuse_key("train.class_weights", "names ", in_quotes(name), ", which is no class; ",
                        near ? cat("did you mean ", in_quotes(*near), "?")
                             : "the classes are " + join_some(classes));
    }
    weights[static_cast<size_t>(found - classes.begin())] = weight;
  }
  return weights;
}

Prediction embedding_of(Model& model, const at::Tensor& input) {
  const at::Tensor found =
      model.run(Function::kEncode, {input}).front().to(at::kCPU, at::kFloat).contiguous();
  const std::vector<float> values(row_of<float>(found, 0), row_of<float>(found, 0) + found.numel());
  return {.answer = {{"embedding", values}},
          .row = Prediction::Row{.table = "embeddings", .prefix = "z", .values = values}};
}

}  // namespace cairn
