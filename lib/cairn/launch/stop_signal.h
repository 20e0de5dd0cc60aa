#pragma once

#include <array>
#include <csignal>

namespace cairn {

/// The signals that ask a run to save and stop.
inline constexpr std::array kStopSignals{SIGTERM, SIGINT, SIGUSR1};

/// Call it first in a rank. Those signals then end it at once with code 75, as it has nothing to
/// save yet, and the kernel kills it when its launcher, Cairn's or torchrun, dies.
void become_rank();

/// From now on those signals only set a flag. A second SIGINT ends the process at once.
void catch_stop_signals();

bool stop_requested();

}  // namespace cairn
