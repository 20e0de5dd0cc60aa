#pragma once

#include <csignal>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "cairn/core/error.h"

namespace cairn {

/// The signals that ask a run to save and stop. SIGHUP is one unless it is ignored, as under nohup.
std::vector<int> stop_signals();

/// When it is destroyed, it puts back the signal handlers and the signal mask that it found, and
/// forgets the launch time and any request to stop.
class SignalScope {
 public:
  SignalScope();
  SignalScope(const SignalScope&) = delete;
  SignalScope& operator=(const SignalScope&) = delete;
  ~SignalScope();

  /// For a program that exits after its command. No scope then puts anything back, so a late signal
  /// cannot replace the exit code.
  static void keep_until_exit();

 private:
  std::vector<std::pair<int, struct sigaction>> handlers_;
  sigset_t mask_{};
};

/// Call it first in a rank, within a `SignalScope`. The stop signals then end the rank at once with
/// code 75, as it has nothing to save yet, and the kernel kills it when its launcher dies.
void become_rank();

/// From now on those signals only set a flag. A second SIGINT ends the process at once.
void catch_stop_signals();

/// Does what a signal to stop does.
void request_stop();
bool stop_requested();
/// It is 0 if there has been no request.
double seconds_since_stop();

/// After a stop, a rank that is silent for this many seconds must make way for those that can save.
inline constexpr double kSilenceAfterStop = 3;

/// A stop has `grace_s` in all, of which it may spend `patience_s` on ending the work under way.
void plan_stop(double grace_s, double patience_s);
/// Whether that patience ran out more than `by_s` ago.
bool stop_is_overdue(double by_s = 0);
bool grace_period_is_over();
/// Returns how long a lesser matter may take: `most`, but after a stop no more than is left.
double seconds_to_spare(double most);

/// Ends the process with that outcome, unless it is destroyed within a few seconds. A thread that
/// hangs in a read can then not keep a run from ending.
class PromptExit {
 public:
  /// An empty message is not shown.
  explicit PromptExit(Failure outcome);

 private:
  std::jthread thread_;
};

inline constexpr const char* kLaunchTimeVariable = "CAIRN_LAUNCH_TIME_MS";

/// When `cairn run` began, or else when this was first called, on the node's monotonic clock.
int64_t launch_time_ms();

/// What a time limit counts. `cairn run`'s restarts do not reset it.
double minutes_since_launch();

}  // namespace cairn
