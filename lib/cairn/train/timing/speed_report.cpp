#include "cairn/train/timing/speed_report.h"

#include "cairn/core/log.h"

namespace cairn {
namespace {

/// The first steps choose kernels and fill caches, and say nothing of the rest.
constexpr int64_t kWarmupSteps = 2;
constexpr int64_t kProfiledSteps = 5;
constexpr int64_t kStepsBeforeReport = 20;

}  // namespace

void SpeedReport::before_step() {
  if (profiles_ && steps_ == kWarmupSteps) profiler_.emplace();
}

void SpeedReport::after_step(int64_t step, bool ends_epoch) {
  if (++steps_ <= kWarmupSteps) times_ = {};
  if (steps_ == kWarmupSteps + kProfiledSteps) write_profile();
  if (ends_epoch || (!has_reported_ && times_.steps() == kStepsBeforeReport)) write_timing(step);
}

void SpeedReport::finish(int64_t step) {
  if (profiles_ && steps_ <= kWarmupSteps) {
    log::warn("no profile: it begins after ", kWarmupSteps, " steps");
  }
  write_profile();
  write_timing(step);
}

void SpeedReport::write_timing(int64_t step) {
  if (times_.steps() == 0) return;
  Json event = {{"event", "timing"}, {"step", step}};
  event.update(times_.take());
  events_.write(event);
  if (!std::exchange(has_reported_, true)) log::info(describe_timing(event));
}

void SpeedReport::write_profile() {
  if (!profiler_) return;
  const std::string own = profiler_->take_events(group_.rank()).dump();
  profiler_.reset();
  // Each rank's list, without its brackets.
  constexpr int kMaxRanksShown = 8;
  std::vector<std::string> lists =
      group_.gather(group_.rank() < kMaxRanksShown ? own.substr(1, own.size() - 2) : std::string());
  std::erase(lists, "");
  reporter_.write_trace(cat("{\"traceEvents\":[", join(lists, ","), "]}\n"));
}

}  // namespace cairn
