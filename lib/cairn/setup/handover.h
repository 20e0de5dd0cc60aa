#pragma once

#include "cairn/dist/process_group.h"
#include "cairn/setup/open_run.h"

namespace cairn {

// Storage without locks lets a job start while the one that it replaces still runs.

/// Waits while the run's status says that another job is saving for a stop.
void wait_for_stopping_job(FileSystem& files, const Path& run);

/// Claims such a folder, which ends the other job's writes. Returns false if a checkpoint has come
/// since `setup` was made, so that the start must choose again. It is collective.
bool take_over_folder(FileSystem& files, ProcessGroup& group, const RunSetup& setup);

}  // namespace cairn
