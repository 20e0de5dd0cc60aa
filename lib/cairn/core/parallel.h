#pragma once

#include <cstdint>
#include <functional>

namespace cairn {

/// Calls `work` with each number below `count`, on up to `threads` threads. If some calls throw, it
/// throws the error of the lowest.
void for_each_in_parallel(int64_t count, int64_t threads, const std::function<void(int64_t)>& work);

}  // namespace cairn
