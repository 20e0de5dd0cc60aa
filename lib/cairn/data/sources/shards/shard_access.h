#pragma once

#include "cairn/data/dataset.h"
#include "cairn/formats/shard.h"

namespace cairn {

/// Opens a shard for `work`, and turns what its reader throws into a refusal that names it. A
/// failure of the storage stays as it is, since that may pass.
void use_shard(FileSystem& files, const Config& config, Labels labels, const Path& path,
               uint64_t size,
               const std::function<void(const ShardReader&, const ShardFile&)>& work);

}  // namespace cairn
