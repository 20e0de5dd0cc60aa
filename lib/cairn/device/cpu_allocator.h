#pragma once

#include <c10/core/Allocator.h>

#include <cstdint>
#include <limits>
#include <mutex>

namespace cairn {

/// Counts the bytes of all CPU tensors, oneDNN's workspaces included, and enforces a limit on them
/// by throwing `c10::OutOfMemoryError`, as CUDA's allocator does.
class CountingAllocator final : public c10::Allocator {
 public:
  /// The first call makes it LibTorch's CPU allocator, for good.
  static CountingAllocator& installed();

  c10::DataPtr allocate(size_t bytes) override;
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  int64_t live() const;
  int64_t peak() const;
  void reset_peak();
  void set_limit(int64_t bytes);

 private:
  CountingAllocator() = default;
  static void release(void* data);

  mutable std::mutex mutex_;
  int64_t live_ = 0;
  int64_t peak_ = 0;
  int64_t limit_ = std::numeric_limits<int64_t>::max();
};

}  // namespace cairn
