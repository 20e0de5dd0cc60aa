#include "cairn/launch/stop_signal.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>

#include "cairn/core/error.h"
#include "cairn/core/host.h"
#include "cairn/core/parallel.h"
#include "cairn/core/stopwatch.h"
#include "cairn/launch/failure_report.h"

namespace cairn {
namespace {

std::atomic<double> stopped_at_s{0};
std::atomic<double> stop_grace_s{30};
std::atomic<double> stop_patience_s{5};
std::atomic<int64_t> launched_at_ms{0};
bool keeps_handlers = false;

int64_t now_ms() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

void set_handler(int signal, void (*handler)(int), unsigned flags = 0) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(SA_RESTART | flags);
  sigaction(signal, &action, nullptr);
}

}  // namespace

std::vector<int> stop_signals() {
  std::vector<int> signals{SIGTERM, SIGINT, SIGUSR1};
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) signals.push_back(SIGHUP);
  return signals;
}

SignalScope::SignalScope() {
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1, SIGHUP, SIGPIPE, SIGXFSZ, SIGCHLD}) {
    struct sigaction found{};
    sigaction(signal, nullptr, &found);
    handlers_.emplace_back(signal, found);
  }
  pthread_sigmask(SIG_SETMASK, nullptr, &mask_);
}

SignalScope::~SignalScope() {
  if (!keeps_handlers) {
    for (const auto& [signal, found] : handlers_) sigaction(signal, &found, nullptr);
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }
  stopped_at_s = 0;
  launched_at_ms = 0;
}

void SignalScope::keep_until_exit() {
  keeps_handlers = true;
}

void become_rank() {
  launch_time_ms();
  if (environment_variable("TORCHELASTIC_RUN_ID")) prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : stop_signals()) {
    set_handler(signal, [](int /*signal*/) { _exit(static_cast<int>(ExitCode::kInterrupted)); });
  }
  // A closed pipe on standard output, as after `| head`, is no reason to lose a run.
  set_handler(SIGPIPE, SIG_IGN);
  set_handler(SIGXFSZ, SIG_IGN);  // The write then fails, with an error that names the file.
}

void catch_stop_signals() {
  for (const int signal : stop_signals()) {
    set_handler(
        signal, [](int /*signal*/) { request_stop(); }, signal == SIGINT ? SA_RESETHAND : 0);
  }
}

void request_stop() {
  double never = 0;
  stopped_at_s.compare_exchange_strong(never, monotonic_seconds());
}

bool stop_requested() {
  return stopped_at_s > 0;
}

double seconds_since_stop() {
  return stop_requested() ? monotonic_seconds() - stopped_at_s : 0;
}

void plan_stop(double grace_s, double patience_s) {
  stop_grace_s = grace_s;
  stop_patience_s = patience_s;
}

bool stop_is_overdue(double by_s) {
  return seconds_since_stop() > stop_patience_s + by_s;
}

bool grace_period_is_over() {
  return seconds_since_stop() > stop_grace_s;
}

double seconds_to_spare(double most) {
  constexpr double kLeast = 1.5;
  if (!stop_requested()) return most;
  return std::min(most, std::max((stop_grace_s - seconds_since_stop()) / 3, kLeast));
}

PromptExit::PromptExit(Failure outcome)
    : thread_([outcome = std::move(outcome)](const std::stop_token& stop) {
        if (!sleep_unless_stopped(stop, seconds_to_spare(3))) return;
        if (!outcome.message.empty()) report_failure(outcome);
        std::fflush(nullptr);
        std::_Exit(static_cast<int>(outcome.code));
      }) {}

int64_t launch_time_ms() {
  if (launched_at_ms == 0) {
    launched_at_ms =
        parse_integer(environment_variable(kLaunchTimeVariable).value_or("")).value_or(now_ms());
  }
  return launched_at_ms;
}

double minutes_since_launch() {
  return static_cast<double>(now_ms() - launch_time_ms()) / 60'000;
}

}  // namespace cairn
