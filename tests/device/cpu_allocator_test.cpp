#include "cairn/device/cpu_allocator.h"

#include "cairn/core/random.h"
#include "support/testing.h"

namespace cairn {

TEST_CASE("freed blocks are used again, and never take the allocator past its limit") {
  constexpr int64_t kMiB = int64_t{1} << 20;
  CountingAllocator& allocator = CountingAllocator::installed();
  allocator.release_cache();
  const int64_t limit = allocator.live() + 24 * kMiB;
  allocator.set_limit(limit);
  const void* first = allocator.allocate(kMiB).get();
  REQUIRE(allocator.cached() >= kMiB);
  REQUIRE(allocator.allocate(kMiB).get() == first);

  Random random(1);
  std::vector<c10::DataPtr> blocks(6);
  int64_t most_cached = 0;
  for (int i = 0; i < 500; ++i) {
    c10::DataPtr& block = blocks[static_cast<size_t>(random.below(6))];
    block.clear();
    block = allocator.allocate(static_cast<size_t>(kMiB / 16 * (1 + random.below(64))));
    REQUIRE(allocator.live() + allocator.cached() <= limit);
    most_cached = std::max(most_cached, allocator.cached());
  }
  REQUIRE(most_cached > 4 * kMiB);
  allocator.set_limit(INT64_MAX);
  allocator.release_cache();
  REQUIRE(allocator.cached() == 0);
}

}  // namespace cairn
