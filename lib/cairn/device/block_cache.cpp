#include "cairn/device/block_cache.h"

#include <sys/mman.h>

#include <algorithm>

namespace cairn {
namespace {

void* map_block(size_t bytes) {
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

}  // namespace

void* BlockCache::take(size_t bytes, size_t limit) {
  void* block = nullptr;
  const size_t needed = in_use_ + bytes;
  const size_t most = std::max(most_in_use_, needed);
  // The newest of that size, which may still be in the processor's cache.
  if (auto [first, end] = by_size_.equal_range(bytes); first != end) {
    block = (--end)->second->start;
    by_age_.erase(end->second);
    by_size_.erase(end);
    kept_ -= bytes;
  } else {
    shrink_to(std::max(std::min(limit, most + most / 3), needed) - needed);
    block = map_block(bytes);
  }
  if (block == nullptr) {
    shrink_to(0);
    block = map_block(bytes);
  }
  if (block == nullptr) return nullptr;
  in_use_ = needed;
  most_in_use_ = most;
  return block;
}

void BlockCache::give_back(void* block, size_t bytes) {
  by_size_.emplace(bytes, by_age_.insert(by_age_.end(), {.start = block, .bytes = bytes}));
  kept_ += bytes;
  in_use_ -= bytes;
}

void BlockCache::shrink_to(size_t bytes) {
  while (kept_ > bytes) {
    const Block oldest = by_age_.front();
    munmap(oldest.start, oldest.bytes);
    by_size_.erase(by_size_.lower_bound(oldest.bytes));
    by_age_.pop_front();
    kept_ -= oldest.bytes;
  }
}

void BlockCache::clear() {
  shrink_to(0);
  most_in_use_ = 0;
}

}  // namespace cairn
