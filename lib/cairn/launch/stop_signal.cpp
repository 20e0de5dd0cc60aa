#include "cairn/launch/stop_signal.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>

#include "cairn/core/error.h"
#include "cairn/core/host.h"

namespace cairn {
namespace {

std::atomic<bool> stop_flag{false};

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

void become_rank() {
  launch_time_ms();
  if (environment_variable("TORCHELASTIC_RUN_ID")) prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : kStopSignals) {
    set_handler(signal, [](int /*signal*/) { _exit(static_cast<int>(ExitCode::kInterrupted)); });
  }
  // A closed pipe on standard output, as after `| head`, is no reason to lose a run.
  set_handler(SIGPIPE, SIG_IGN);
  set_handler(SIGXFSZ, SIG_IGN);  // The write then fails, with an error that names the file.
}

void catch_stop_signals() {
  for (const int signal : kStopSignals) {
    set_handler(
        signal, [](int /*signal*/) { stop_flag = true; }, signal == SIGINT ? SA_RESETHAND : 0);
  }
}

bool stop_requested() {
  return stop_flag;
}

int64_t launch_time_ms() {
  static const int64_t time =
      parse_integer(environment_variable(kLaunchTimeVariable).value_or("")).value_or(now_ms());
  return time;
}

double minutes_since_launch() {
  return static_cast<double>(now_ms() - launch_time_ms()) / 60'000;
}

}  // namespace cairn
