#pragma once

#include <optional>

#include "cairn/train/output/reporter.h"
#include "cairn/train/timing/profiler.h"
#include "cairn/train/timing/step_times.h"

namespace cairn {

/// Tells where a step's time goes. All ranks make the same calls.
class SpeedReport {
 public:
  /// The arguments must outlive it.
  SpeedReport(ProcessGroup& group, EventLog& events, Reporter& reporter, StepTimes& times,
              bool profiles)
      : group_(group), events_(events), reporter_(reporter), times_(times), profiles_(profiles) {}

  void before_step();
  void after_step(int64_t step, bool ends_epoch);
  /// Call it once, when no more steps follow.
  void finish(int64_t step);

 private:
  void write_timing(int64_t step);
  void write_profile();

  ProcessGroup& group_;
  EventLog& events_;
  Reporter& reporter_;
  StepTimes& times_;
  bool profiles_;
  int64_t steps_ = 0;  ///< Since this start.
  bool has_reported_ = false;
  std::optional<Profiler> profiler_;
};

}  // namespace cairn
