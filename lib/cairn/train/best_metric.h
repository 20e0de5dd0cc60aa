#pragma once

#include "cairn/tasks/task.h"
#include "cairn/train/progress.h"

namespace cairn {

/// The validation score that chooses the best checkpoint, by `train.best_metric`.
class BestMetric {
 public:
  /// It refuses a name that the task lacks.
  BestMetric(const Config& config, const Task& task);

  /// Whether that field of an `eval` event can earn the best place.
  bool counts(const std::string& field) const;
  /// Whether the EMA has the better of the event's scores.
  bool prefers_ema(const Json& event) const;
  /// Keeps the event's better score if it is the best so far, and returns whether it is.
  bool update(Progress& progress, const Json& event) const;

 private:
  std::string name_;  ///< Without the prefix `ema_`.
  bool is_ema_only_ = false;
  bool is_lower_better_ = false;
};

}  // namespace cairn
