#pragma once

#include <array>
#include <csignal>
#include <cstdint>

namespace cairn {

/// The signals that ask a run to save and stop.
inline constexpr std::array kStopSignals{SIGTERM, SIGINT, SIGUSR1};

/// Call it first in a rank. Those signals then end it at once with code 75, as it has nothing to
/// save yet, and the kernel kills it when its launcher, Cairn's or torchrun, dies.
void become_rank();

/// From now on those signals only set a flag. A second SIGINT ends the process at once.
void catch_stop_signals();

bool stop_requested();

inline constexpr const char* kLaunchTimeVariable = "CAIRN_LAUNCH_TIME_MS";

/// When `cairn run` began, or else when this was first called, on the node's monotonic clock.
int64_t launch_time_ms();

/// What a time limit counts. `cairn run`'s restarts do not reset it.
double minutes_since_launch();

}  // namespace cairn
