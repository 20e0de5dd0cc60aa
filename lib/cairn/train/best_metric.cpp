#include "cairn/train/best_metric.h"

#include <algorithm>
#include <cmath>

namespace cairn {

BestMetric::BestMetric(const Config& config, const Task& task) {
  constexpr std::string_view kEma = "ema_";
  const std::vector<std::string> names = task.metric_names();
  if (names.empty()) return;  // Validation refuses such a task.
  name_ = config.train.best_metric.value_or(names.back());
  is_ema_only_ = name_.starts_with(kEma);
  if (is_ema_only_) name_.erase(0, kEma.size());
  if (std::ranges::count(names, name_) == 0) {
    config.refuse_key("train.best_metric", "cannot be ", in_quotes(name_), "; ",
                      suggest(name_, names));
  }
  if (is_ema_only_ && !config.ema.decay) config.refuse_key("train.best_metric", "needs ema.decay");
  is_lower_better_ =
      name_ == names.back() ? task.lower_is_better() : name_.ends_with("loss") || name_ == "mse";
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
