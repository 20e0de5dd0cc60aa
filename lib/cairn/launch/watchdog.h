#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

namespace cairn {

/// A thread that ends a rank which hangs, and tells `cairn run` that the rank is alive.
///
/// c10d bounds the waits for peers, but not a wait for a disk or a GPU, and a rank that hangs there
/// may have no peer to notice. A rank that is stopped altogether is for its launcher to find.
class Watchdog {
 public:
  explicit Watchdog(double timeout_s);

  void set_timeout(double seconds) { timeout_s_ = seconds; }

  /// From now on, the timeout also applies between calls of `kick_watchdog`. Until then only waits
  /// for peers are watched, since starting has steps of any length, such as listing the data.
  void expect_progress() { expects_progress_ = true; }

 private:
  void watch(const std::stop_token& stop) const;

  std::atomic<double> timeout_s_;
  std::atomic<bool> expects_progress_ = false;
  std::jthread thread_;
};

/// From any thread. It is cheap, and harmless without a watchdog.
void kick_watchdog();

/// Returns the number of calls of `kick_watchdog` so far.
uint64_t watchdog_kicks();

/// While one exists, a delay is not this rank's fault.
class WaitingForPeers {
 public:
  WaitingForPeers();
  WaitingForPeers(const WaitingForPeers&) = delete;
  WaitingForPeers& operator=(const WaitingForPeers&) = delete;
  ~WaitingForPeers();
};

}  // namespace cairn
