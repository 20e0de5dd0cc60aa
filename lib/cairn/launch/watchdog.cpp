#include "cairn/launch/watchdog.h"

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "cairn/launch/failure_report.h"

namespace cairn {
namespace {

std::atomic<uint64_t> progress_count{0};
std::atomic<int> waits_for_peers{0};

constexpr std::chrono::duration<double> kWatchTick{0.2};
/// Lets c10d's own timeout come first, whose message says more.
constexpr double kPeerMarginSeconds = 5;

[[noreturn]] void end_hung_rank(bool waiting, double timeout_s) {
  const std::string span = cat(" for ", timeout_s, " s (dist.timeout_s)");
  report_failure({.message = waiting ? "the other ranks did not answer" + span
                                     : "froze: it made no progress" + span,
                  .caused_by_peer = waiting});
  std::_Exit(static_cast<int>(ExitCode::kFailed));
}

}  // namespace

Watchdog::Watchdog(double timeout_s)
    : timeout_s_(timeout_s), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::watch(const std::stop_token& stop) const {
  std::mutex mutex;
  std::condition_variable_any sleeper;
  std::unique_lock lock(mutex);
  uint64_t seen = progress_count;
  double idle_s = 0;  // Counted in ticks, so that time spent suspended does not count.
  for (uint64_t beat = 1; !stop.stop_requested(); ++beat) {
    send_heartbeat({.count = beat, .timeout_s = timeout_s_});
    sleeper.wait_for(lock, stop, kWatchTick, [] { return false; });
    const bool waiting = waits_for_peers > 0;
    const uint64_t now = progress_count;
    idle_s = now == seen && (waiting || expects_progress_) ? idle_s + kWatchTick.count() : 0;
    seen = now;
    if (idle_s > timeout_s_ + (waiting ? kPeerMarginSeconds : 0)) {
      end_hung_rank(waiting, timeout_s_);
    }
  }
}

void kick_watchdog() {
  ++progress_count;
}

uint64_t watchdog_kicks() {
  return progress_count;
}

WaitingForPeers::WaitingForPeers() {
  kick_watchdog();
  ++waits_for_peers;
}

WaitingForPeers::~WaitingForPeers() {
  kick_watchdog();
  --waits_for_peers;
}

}  // namespace cairn
