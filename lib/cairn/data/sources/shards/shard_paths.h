#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

struct ShardPath {
  Path path;
  FileInfo info;
};

/// Whether the path is a shard, a folder of shards, or a pattern.
bool names_shards(const DatasetSource& source, const Path& path);

/// Returns the shards of all the source's paths. It refuses a set of which some are missing.
std::vector<ShardPath> find_shards(const DatasetSource& source);

/// Whether a file has the name of a shard, even of a compressed one that Cairn cannot read.
bool is_shard_name(std::string_view name);

}  // namespace cairn
