#pragma once

#include <cstdint>

#include "cairn/config/config.h"

namespace cairn {

struct ScheduleOptions {
  ScheduleConfig config;
  double peak_lr = 0;
  int64_t epochs = 0;            ///< Those of the decay.
  std::optional<int64_t> steps;  ///< They take the place of those.
  int64_t seed = 0;
};

/// Refuses an unknown `schedule.name`, and a warmup that does not go with it. `optimizer.lr` must
/// be resolved.
ScheduleOptions schedule_options(const Config& config);

/// The learning rate as a function of how many batches the run has used. It has no state.
class Schedule {
 public:
  Schedule(const ScheduleOptions& options, int64_t steps_per_epoch);

  /// For the step that follows `batches_done` others.
  double lr(int64_t batches_done) const;
  bool is_warming_up(int64_t batches_done) const { return warmup_left(batches_done) > 0; }
  /// The share of the warmup that is still to come. It falls from 1 to 0.
  double warmup_left(int64_t batches_done) const;

  /// What follows the warmup. Times are in ticks, which are steps or epochs.
  struct Decay {
    ScheduleConfig config;
    double peak_lr;
    double ticks_per_epoch;
    double total_ticks;
  };

 private:
  double tick_at(int64_t batches_done) const;
  double smooth_lr(int64_t batches_done) const;

  double (*curve_)(const Decay& decay, double tick);
  int64_t steps_per_tick_;
  Decay decay_;
  double warmup_ticks_;
  uint64_t seed_;
};

}  // namespace cairn
