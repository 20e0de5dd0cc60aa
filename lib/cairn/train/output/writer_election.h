#pragma once

#include <string>

#include "cairn/checkpoint/run_folder.h"

namespace cairn {

// Which rank writes the run folder after a failure. At most one does, because writing needs the
// folder's claim, and of the ranks that try to take that from rank 0's `mark`, one succeeds.

/// For rank 0, before it saves after a failure. It keeps the others from taking over.
void announce_rescue(FileSystem& files, RunFolder& folder);

/// For another rank that has lost contact. Returns whether `folder` is now this rank's to write. It
/// is not if this rank cannot see the folder, if rank 0 lives, or if another rank saves `step`.
bool win_run_folder(FileSystem& files, RunFolder& folder, const std::string& mark, int64_t step);

}  // namespace cairn
