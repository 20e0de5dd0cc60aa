#pragma once

#include "cairn/data/sources/shards/shard_paths.h"
#include "cairn/formats/shard.h"

namespace cairn {

struct IndexedBlock {
  ShardBlock stored;
  int64_t samples = 0;
  int64_t memory = 0;  ///< What its samples take once it has been read.
};

/// All that is known of a sample without reading its block.
struct IndexedSample {
  uint32_t label = 0;
  uint32_t bytes = 0;
  uint64_t hash = 0;  ///< Of the image.
};

/// What a pass over one shard has found.
struct ShardIndex {
  std::vector<IndexedBlock> blocks;
  std::vector<IndexedSample> samples;
  std::vector<std::string> labels;  ///< As they are stored. The samples' labels count in these.
  ShardSummary summary;
  /// Each sample's name and group, if `indexes_names` says so.
  // NOLINTNEXTLINE(readability-redundant-member-init): it may be left out
  std::vector<std::string> names = {};
};

/// Whether the run needs to know which samples belong together.
bool indexes_names(const DataConfig& data);

/// Calls `use` with each shard's index in turn.
///
/// It reads only those shards that are not in the index file of the user's cache or of the run
/// folder, and then brings both files up to date. An entry of such a file counts only if it passes
/// its checksum, and if the shard has the same length and times, or in a bucket the same ETag.
void for_each_shard_index(const DatasetSource& source, const std::vector<ShardPath>& shards,
                          const std::function<void(const ShardPath&, const ShardIndex&)>& use);

}  // namespace cairn
