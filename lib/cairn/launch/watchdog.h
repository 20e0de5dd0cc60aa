#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>

namespace cairn {

/// A thread that ends a rank which hangs, and tells `cairn run` that the rank is alive.
///
/// c10d bounds the waits for peers, but not a wait for a disk or a GPU, and a rank that hangs there
/// may have no peer to notice. A rank that is stopped altogether is for its launcher to find.
class Watchdog {
 public:
  explicit Watchdog(double timeout_s);

  /// The launcher takes the rank for frozen if this thread is silent for `silence_s`.
  void set_limits(double timeout_s, double silence_s) {
    timeout_s_ = timeout_s;
    silence_s_ = silence_s;
  }

  /// From now on, the timeout also applies between calls of `kick_watchdog`. Until then only waits
  /// for peers are watched, since starting has steps of any length, such as listing the data.
  void expect_progress() { expects_progress_ = true; }

 private:
  void watch(const std::stop_token& stop) const;

  std::atomic<double> timeout_s_;
  std::atomic<double> silence_s_;
  std::atomic<bool> expects_progress_ = false;
  std::jthread thread_;
};

/// Notes progress, which on an `Errand` is that errand's. It is cheap, and harmless without a
/// watchdog.
void kick_watchdog();

/// Returns the number of calls of `kick_watchdog` so far.
uint64_t watchdog_kicks();

/// Does what `for_each_in_parallel` does. The watchdog expects each call to end, even during a
/// start.
void for_each_watched(int64_t count, int64_t threads, const std::function<void(int64_t)>& work);

/// For a wait that may never end. It throws an `Error` with code 75 once a stop is overdue, and
/// one with code 1 just before the watchdog would end the rank. Either leaves time for a save.
void give_up_if_overdue();

bool is_waiting_for_peers();

/// While one exists, other than on an `Errand`, a delay is not this rank's fault.
class WaitingForPeers {
 public:
  WaitingForPeers();
  WaitingForPeers(const WaitingForPeers&) = delete;
  WaitingForPeers& operator=(const WaitingForPeers&) = delete;
  ~WaitingForPeers();
};

}  // namespace cairn
