#pragma once

#include "cairn/setup/open_run.h"
#include "cairn/train/progress.h"

namespace cairn {

/// Claims the run folder, and makes it agree with the step that was restored: it rolls back, takes
/// over another folder's checkpoint, or sets later ones aside. But for a claim, this is a start's
/// first change to the folder, so a start that is refused leaves an earlier run as it was. It is
/// for rank 0.
void prepare_run_folder(FileSystem& files, const Config& config, const RunSetup& setup,
                        const Progress& progress);

/// Says which checkpoint `best` is, if it is not the one that has the best score.
void warn_if_best_is_lost(FileSystem& files, const RunFolder& folder,
                          const std::optional<BestScore>& best);

/// Makes a write that the run can do without. A lost claim on the folder still ends the run.
void warn_if_it_fails(const std::function<void()>& write, const char* consequence);

/// Removes the checkpoints that need not stay, and only warns if that fails.
void prune_checkpoints(RunFolder& folder, int64_t keep, const std::optional<BestScore>& best);

}  // namespace cairn
