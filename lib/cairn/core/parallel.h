#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>

namespace cairn {

/// Calls `work` with each number below `count`, on up to `threads` threads. If some calls throw, it
/// throws the error of the lowest.
void for_each_in_parallel(int64_t count, int64_t threads, const std::function<void(int64_t)>& work);

/// Returns false as soon as the thread is asked to stop, and otherwise true after that long.
bool sleep_unless_stopped(const std::stop_token& stop, double seconds);

}  // namespace cairn
