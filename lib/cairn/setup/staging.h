#pragma once

#include <string>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/core/temporary_files.h"

namespace cairn {

/// The folder on this machine in which a run's checkpoints wait for their upload. It also has the
/// events of this start, so that a later start can finish what this one could not.
class StagingFolder {
 public:
  /// `run` has been claimed, and `run_id` is that of its status.
  StagingFolder(FileSystem& files, const RunFolder& run, const std::string& run_id);

  Path checkpoint_path(int64_t step) const { return folder_.path() / step_name(step); }
  Path metrics_path() const { return folder_.path() / kMetricsName; }
  const Path& path() const { return folder_.path(); }
  /// Keeps the folder for a later start, when this object is destroyed.
  void leave_behind() { folder_.leave_behind(); }

 private:
  TemporaryFolder folder_;
};

/// Uploads the newest and the best checkpoint that earlier starts on this machine have left staged,
/// if the bucket lacks them and is still that run's. It then takes the claim. `run` is locked.
void upload_left_checkpoints(FileSystem& files, RunFolder& run);

}  // namespace cairn
