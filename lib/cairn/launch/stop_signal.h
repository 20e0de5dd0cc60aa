#pragma once

#include <array>
#include <csignal>

namespace cairn {

/// The signals that ask a run to save and stop.
inline constexpr std::array kStopSignals{SIGTERM, SIGINT, SIGUSR1};

/// From now on those signals only set a flag. A second SIGINT ends the process at once.
void catch_stop_signals();

bool stop_requested();

/// Has the kernel kill this process when its launcher, Cairn's or torchrun, dies.
void die_with_launcher();

}  // namespace cairn
