#include "cairn/launch/watchdog.h"

#include <cstdlib>
#include <memory>

#include "cairn/core/parallel.h"
#include "cairn/launch/errand.h"
#include "cairn/launch/failure_report.h"
#include "cairn/launch/stop_signal.h"

namespace cairn {
namespace {

std::atomic<uint64_t> progress_count{0};
std::atomic<int> waits_for_peers{0};
std::atomic<int> watched_loops{0};
/// The timeout that has run out, or 0.
std::atomic<double> exceeded_timeout_s{0};

constexpr double kWatchTickSeconds = 0.2;
/// Lets c10d's own timeout come first, whose message says more.
constexpr double kPeerMarginSeconds = 5;
/// Lets `give_up_if_overdue` come first.
constexpr double kOwnMarginSeconds = 1;

Failure hang_for(double timeout_s, bool waiting) {
  return {.message = cat(waiting ? "the other ranks did not answer" : "froze: it made no progress",
                         " for ", timeout_s, " s (dist.timeout_s)"),
          .caused_by_peer = waiting};
}

}  // namespace

Watchdog::Watchdog(double timeout_s)
    : timeout_s_(timeout_s),
      silence_s_(timeout_s),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::watch(const std::stop_token& stop) const {
  uint64_t seen = progress_count;
  double idle_s = 0;  // Counted in ticks, so that time spent suspended does not count.
  for (uint64_t beat = 1;; ++beat) {
    send_heartbeat({.count = beat, .timeout_s = timeout_s_, .silence_s = silence_s_});
    if (!sleep_unless_stopped(stop, kWatchTickSeconds)) return;
    const bool waiting = is_waiting_for_peers();
    const uint64_t now = progress_count;
    idle_s = now == seen && (waiting || expects_progress_ || watched_loops > 0)
                 ? idle_s + kWatchTickSeconds
                 : 0;
    seen = now;
    exceeded_timeout_s = idle_s > timeout_s_ && !waiting ? timeout_s_.load() : 0;
    if (idle_s > timeout_s_ + (waiting ? kPeerMarginSeconds : kOwnMarginSeconds)) {
      report_failure(hang_for(timeout_s_, waiting));
      std::_Exit(static_cast<int>(ExitCode::kFailed));
    }
  }
}

void kick_watchdog() {
  if (Errand* errand = Errand::current()) {
    errand->note_progress();
  } else {
    ++progress_count;
  }
}

void for_each_watched(int64_t count, int64_t threads, const std::function<void(int64_t)>& work) {
  const auto leave = [](std::atomic<int>* loops) { --*loops; };
  const std::unique_ptr<std::atomic<int>, decltype(leave)> scope(&watched_loops, leave);
  ++watched_loops;
  for_each_in_parallel(count, threads, [&work](int64_t number) {
    kick_watchdog();
    work(number);
  });
}

void give_up_if_overdue() {
  if (stop_is_overdue()) throw Error(ExitCode::kInterrupted, "the step was given up for a stop");
  if (const double timeout_s = exceeded_timeout_s.exchange(0); timeout_s > 0) {
    kick_watchdog();
    fail(hang_for(timeout_s, /*waiting=*/false).message);
  }
}

bool is_waiting_for_peers() {
  return waits_for_peers > 0;
}

uint64_t watchdog_kicks() {
  return progress_count;
}

WaitingForPeers::WaitingForPeers() {
  kick_watchdog();
  if (Errand::current() == nullptr) ++waits_for_peers;
}

WaitingForPeers::~WaitingForPeers() {
  kick_watchdog();
  if (Errand::current() == nullptr) --waits_for_peers;
}

}  // namespace cairn
