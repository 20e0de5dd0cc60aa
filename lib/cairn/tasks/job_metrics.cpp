#include "cairn/tasks/job_metrics.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace cairn {

Metric metric_named(const std::string& name) {
  constexpr std::array kLower{"loss", "error", "mae", "mse", "rmse", "nll", "perplexity", "wer"};
  constexpr std::array kHigher{"acc",       "accuracy", "auc",  "auroc", "f1",
                               "precision", "recall",   "map",  "iou",   "miou",
                               "dice",      "top1",     "top5", "r2",    "psnr"};
  bool is_lower = false;
  bool is_higher = false;
  const std::string words = lowercase(name);
  for (const auto& part : std::views::split(words, '_')) {
    const std::string_view word(part.begin(), part.end());
    is_lower = is_lower || std::ranges::count(kLower, word) > 0;
    is_higher = is_higher || std::ranges::count(kHigher, word) > 0;
  }
  if (is_lower) return Metric::lowest(name);  // A "dice_loss" is a loss.
  return {.name = name, .best = is_higher ? Metric::Best::kHighest : Metric::Best::kUnknown};
}

JobMetrics::JobMetrics(const Config& config, const JobDescription& job) {
  Json request = {{"call", "open_metric"},
                  {"outputs", job.outputs},
                  {"inputs", Json::array()},
                  {"varying", job.varying_outputs}};
  for (const TensorDescription& input : job.inputs) {
    if (std::ranges::count(job.outputs, input.name) > 0) continue;
    request["inputs"].push_back(input.name);
    if (input.varies()) request["varying"].push_back(input.name);
  }
  for (const auto& [name, text] : config.train.metrics) {
    const PythonName source = PythonName::of_key(config, "train.metrics", text);
    request["metric"] = source.to_json();
    auto holder = std::make_shared<PythonProcess>(PythonProcess::importing(config, source.file),
                                                  text, request);
    const Json described = holder->description();
    holders_.emplace_back(std::move(holder), text);
    for (const Json& tensor : described.at("needs")) needed_.push_back(tensor);
    const Json& is_higher = described.at("higher_is_better");
    specs_.push_back(metric_named(name));
    if (is_higher.is_boolean()) {
      specs_.back() = is_higher == true ? Metric::highest(name) : Metric::lowest(name);
    }
  }
}

std::string JobMetrics::record(const NamedTensors& tensors) const {
  if (specs_.empty()) return "";
  Json listed = Json::array();
  std::string bytes;
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(needed_, name) == 0) continue;
    // NumPy, and so scikit-learn, has no bfloat16.
    const bool is_narrow = c10::isReducedFloatingType(tensor.scalar_type());
    const at::Tensor host =
        tensor.cpu().to(is_narrow ? at::kFloat : tensor.scalar_type()).contiguous();
    listed.push_back({name, c10::getDtypeNames(host.scalar_type()).first, host.sizes().vec()});
    bytes.append(bytes_of(host).data(), host.nbytes());
  }
  return cat(json_text(listed), '\n', bytes);
}

std::vector<double> JobMetrics::score(const std::vector<std::string>& records) const {
  std::vector<size_t> sizes(records.size());
  std::ranges::transform(records, sizes.begin(), &std::string::size);
  std::vector<double> values;
  for (const auto& [holder, subject] : holders_) {
    // In a new fork, no score can depend on an earlier one.
    PythonProcess scorer(holder, subject);
    scorer.share(records);
    const Json answer = scorer.ask({{"call", "score"}, {"sizes", sizes}});
    values.push_back(parse_real(answer.at("value").get<std::string>()).value_or(std::nan("")));
  }
  return values;
}

}  // namespace cairn
