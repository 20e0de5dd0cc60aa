#pragma once

#include <cstddef>
#include <list>
#include <map>

namespace cairn {

/// Large blocks of host memory, which are kept when they are given back. A step asks for the same
/// sizes as the one before, and the system would have to clear every page again. It is not
/// thread-safe.
class BlockCache {
 public:
  /// Null if the system refuses even with nothing kept. What is kept gives way first, so that it
  /// and what is in use stay within `limit`, and within a third over the most that has been in use.
  void* take(size_t bytes, size_t limit);
  void give_back(void* block, size_t bytes);

  /// Returns the blocks that have been unused for longest, until at most that much is kept.
  void shrink_to(size_t bytes);

  /// Returns all, and forgets how much has been in use.
  void clear();

  size_t kept_bytes() const { return kept_; }

 private:
  struct Block {
    void* start;
    size_t bytes;
  };

  std::list<Block> by_age_;
  std::multimap<size_t, std::list<Block>::iterator> by_size_;
  size_t kept_ = 0;
  size_t in_use_ = 0;
  size_t most_in_use_ = 0;
};

}  // namespace cairn
