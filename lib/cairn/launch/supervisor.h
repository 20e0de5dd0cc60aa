#pragma once

#include <csignal>
#include <list>
#include <optional>

#include "cairn/core/stopwatch.h"
#include "cairn/launch/rank_process.h"
#include "cairn/launch/stop_signal.h"

namespace cairn {

/// Watches a node's ranks, and passes on the signals that ask them to stop. Make it on the main
/// thread before any rank starts, so that no signal is missed.
class Supervisor {
 public:
  /// After a signal, the ranks have `grace_period_s` to save and end.
  explicit Supervisor(std::optional<double> grace_period_s);

  /// Returns when all have ended well. When one has failed or frozen, it lets those that were
  /// training save their last step, and then throws the error of the rank at fault.
  ExitCode supervise(std::list<RankProcess>& ranks);

  /// Whether a signal to stop has come.
  bool is_stopping();
  /// Waits that long. Returns false as soon as a signal to stop comes.
  bool pause(double seconds);
  /// Whether the last ranks that it watched failed with an error before they began to train.
  bool has_failed_to_start() const { return has_failed_to_start_; }

 private:
  /// Waits for a signal, for at most that long. Returns whether it asks to stop.
  bool take_signal(long nanoseconds);
  bool has_lost_patience() const;
  void check_patience() const;
  /// Throws as soon as a rank has failed.
  ExitCode watch(std::list<RankProcess>& ranks);
  void wait_for_survivors(std::list<RankProcess>& ranks);

  SignalScope scope_;
  std::optional<double> grace_period_s_;
  sigset_t signals_{};
  std::optional<Stopwatch> since_stop_;
  int interrupts_ = 0;
  bool has_failed_to_start_ = false;
};

}  // namespace cairn
