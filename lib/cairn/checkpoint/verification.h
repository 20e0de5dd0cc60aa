#pragma once

#include "cairn/checkpoint/checkpoint.h"

namespace cairn {

/// Does what `open_verified_checkpoint` does for a whole checkpoint.
using Verifier = std::function<Checkpoint(const Path& folder)>;

/// All ranks call it. It runs `work` on rank 0, and throws its error on all. Meanwhile each rank
/// that sees a checkpoint which `work` verifies reads and hashes a share of it. Returns what this
/// rank has downloaded of the last one.
std::shared_ptr<const TemporaryFolder> verify_together(
    FileSystem& files, ProcessGroup& group, const std::function<void(const Verifier&)>& work);

}  // namespace cairn
