#include "cairn/launch/stop_signal.h"

#include <sys/prctl.h>

#include <atomic>

#include "cairn/core/host.h"

namespace cairn {
namespace {

std::atomic<bool> stop_flag{false};

void note_stop_signal(int /*signal*/) {
  stop_flag = true;
}

}  // namespace

void catch_stop_signals() {
  for (const int signal : kStopSignals) {
    struct sigaction action{};
    action.sa_handler = note_stop_signal;
    action.sa_flags = signal == SIGINT ? static_cast<int>(SA_RESTART | SA_RESETHAND) : SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
  // A closed pipe on standard output, as after `| head`, is no reason to lose a run.
  struct sigaction ignore{};
  ignore.sa_handler = SIG_IGN;
  sigaction(SIGPIPE, &ignore, nullptr);
}

bool stop_requested() {
  return stop_flag;
}

void die_with_launcher() {
  if (environment_variable("TORCHELASTIC_RUN_ID")) prctl(PR_SET_PDEATHSIG, SIGKILL);
}

}  // namespace cairn
