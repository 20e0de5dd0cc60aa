#include "cairn/train/best_metric.h"

#include <algorithm>
#include <cmath>

namespace cairn {

BestMetric::BestMetric(const Config& config, const Task& task) {
  constexpr std::string_view kEma = "ema_";
  const std::vector<Metric> metrics = task.metric_specs();
  if (metrics.empty()) return;  // Validation refuses such a task.
  std::vector<std::string> names(metrics.size());
  std::ranges::transform(metrics, names.begin(), &Metric::name);
  name_ = config.train.best_metric.value_or(names.back());
  is_ema_only_ = name_.starts_with(kEma);
  if (is_ema_only_) name_.erase(0, kEma.size());
  if (std::ranges::count(names, name_) == 0) {
    config.refuse_key("train.best_metric", "cannot be ", in_quotes(name_), "; ",
                      suggest(name_, names));
  }
  if (is_ema_only_ && !config.ema.decay) config.refuse_key("train.best_metric", "needs ema.decay");
  const Metric::Best best = std::ranges::find(metrics, name_, &Metric::name)->best;
  if (best == Metric::Best::kUnknown && !config.train.higher_is_better) {
    config.refuse_key("train.best_metric", "is ", name_, ", which does not say whether more is ",
                      "better; set train.higher_is_better to true or false");
  }
  is_lower_better_ = !config.train.higher_is_better.value_or(best == Metric::Best::kHighest);
}

bool BestMetric::counts(const std::string& field) const {
  return field == "ema_" + name_ || (field == name_ && !is_ema_only_);
}

bool BestMetric::prefers_ema(const Json& event) const {
  const Json& average = event.at("ema_" + name_);
  if (average.is_null()) return false;
  const auto own = event.at(name_).get<double>();
  const auto other = average.get<double>();
  return is_ema_only_ || !std::isfinite(own) || (is_lower_better_ ? other < own : other > own);
}

bool BestMetric::update(Progress& progress, const Json& event) const {
  const std::string field = prefers_ema(event) ? "ema_" + name_ : name_;
  return progress.update_best(field, event.at(field).get<double>(), is_lower_better_);
}

}  // namespace cairn
