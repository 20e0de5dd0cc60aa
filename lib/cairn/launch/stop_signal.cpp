#include "cairn/launch/stop_signal.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>

#include "cairn/core/error.h"
#include "cairn/core/host.h"

namespace cairn {
namespace {

std::atomic<bool> stop_flag{false};

void set_handler(int signal, void (*handler)(int), unsigned flags = 0) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(SA_RESTART | flags);
  sigaction(signal, &action, nullptr);
}

}  // namespace

void become_rank() {
  if (environment_variable("TORCHELASTIC_RUN_ID")) prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : kStopSignals) {
    set_handler(signal, [](int /*signal*/) { _exit(static_cast<int>(ExitCode::kInterrupted)); });
  }
  // A closed pipe on standard output, as after `| head`, is no reason to lose a run.
  set_handler(SIGPIPE, SIG_IGN);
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

}  // namespace cairn
