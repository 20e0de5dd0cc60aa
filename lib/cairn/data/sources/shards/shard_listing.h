#pragma once

#include "cairn/data/sources/label_lists.h"
#include "cairn/data/sources/shards/shard_index.h"

namespace cairn {

/// The indexes of a source's shards as one, which rank 0 makes and sends to the others.
struct ShardListing {
  struct Block {
    ShardBlock stored;
    int64_t shard = 0;
    int64_t first = 0;  ///< The number of samples before it.
    int64_t memory = 0;
  };

  static std::string pack(const DatasetSource& source);
  explicit ShardListing(std::string_view packed);

  std::vector<std::string> paths;
  std::vector<uint64_t> sizes;
  ClassList classes;
  std::vector<Block> blocks;
  /// It is empty unless the labels are lists. It then begins with each class alone.
  LabelSets sets;
  std::vector<IndexedSample> samples;  ///< Their labels count in `sets`, or else in `classes`.
  std::vector<std::string> names;      ///< As in `ShardIndex`.
};

}  // namespace cairn
