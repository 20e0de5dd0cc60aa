#pragma once

#include "cairn/setup/splits.h"

namespace cairn {

/// For a run with `data.val_split`, on rank 0. It refuses a change after which the run could score
/// images that it has trained on, and records the two sides in the run folder.
void guard_holdout(FileSystem& files, const Config& config, const Splits& data,
                   const std::optional<Checkpoint>& checkpoint);

}  // namespace cairn
