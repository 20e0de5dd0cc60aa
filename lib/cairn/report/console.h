#pragma once

#include <cstdint>
#include <string>

#include "cairn/core/stopwatch.h"
#include "cairn/report/metric_sink.h"

namespace cairn {

/// Shows training as a bar on a terminal, and as plain lines elsewhere.
class Console final : public MetricSink {
 public:
  struct Extent {
    int64_t epochs = 0;
    int64_t last_step = 0;
    int64_t steps_per_line = 0;
  };

  explicit Console(const Extent& extent) : extent_(extent) {}
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  /// Removes the bar.
  ~Console() override;

  /// Shows `step` events, and ignores the others.
  void write(const Json& event) override;

 private:
  Extent extent_;
  Stopwatch since_start_;
  Stopwatch since_drawn_;
  int64_t steps_seen_ = 0;
  double seconds_per_sample_ = 0;  ///< Of recent steps.
};

/// "top1 87.10", with four significant digits.
std::string describe_score(const std::string& name, double value);

/// Returns one score of an `eval` event with the EMA's, as in "top1 87.10 (EMA 88.00)". An empty
/// name stands for the event's last, which is the one that decides by default.
std::string describe_deciding_score(const Json& event, const std::string& name);

/// Returns the other scores of the live weights or of the EMA, as in "loss 0.4123  f1 86.02".
std::string describe_other_scores(const Json& event, const std::string& deciding, bool of_ema);

/// Returns words such as "weakest class: bee (f1 12.50)" for a task's details, or "".
std::string describe_weakest(const Json& details);

/// Returns tables of the weakest classes and of the most frequent confusions in a task's details.
/// Each line begins with a line break.
std::string describe_classes(const Json& details);

}  // namespace cairn
