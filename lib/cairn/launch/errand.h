#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <limits>

#include "cairn/core/stopwatch.h"

namespace cairn {

/// Work beside training, such as an upload, that another thread may watch or call off. What it does
/// is no progress of training's, so it does not feed the watchdog.
class Errand {
 public:
  /// The requests to a bucket throw this within an errand that has been called off.
  class Cancelled : public std::exception {
   public:
    const char* what() const noexcept override { return "the bucket did not answer in time"; }
  };

  /// Runs `work` on this thread, as part of the errand.
  void run(const std::function<void()>& work);
  /// Returns the errand that this thread is on, or null.
  static Errand* current();

  // Any thread may call the rest.

  void cancel_after(double seconds) { deadline_ = monotonic_seconds() + seconds; }
  void renew() { deadline_ = kNever; }
  bool is_cancelled() const { return monotonic_seconds() >= deadline_; }

  void note_progress() { last_progress_ = monotonic_seconds(); }
  double idle_seconds() const { return monotonic_seconds() - last_progress_; }

 private:
  static constexpr double kNever = std::numeric_limits<double>::infinity();
  std::atomic<double> deadline_ = kNever;
  std::atomic<double> last_progress_ = monotonic_seconds();
};

}  // namespace cairn
