#include "cairn/core/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace cairn {

void for_each_in_parallel(int64_t count, int64_t threads,
                          const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> failed_at = count;
  std::mutex mutex;
  std::exception_ptr error;
  const auto take_turns = [&] {
    for (int64_t number = next++; number < failed_at; number = next++) {
      try {
        work(number);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (number > failed_at) continue;
        failed_at = number;
        error = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int64_t i = 1; i < std::min(threads, count); ++i) helpers.emplace_back(take_turns);
    take_turns();
  }
  if (error) std::rethrow_exception(error);
}

bool sleep_unless_stopped(const std::stop_token& stop, double seconds) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                         [] { return false; });
  return !stop.stop_requested();
}

}  // namespace cairn
