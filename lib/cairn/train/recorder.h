#pragma once

#include <memory>
#include <optional>

#include "cairn/report/metrics_log.h"
#include "cairn/train/opening.h"
#include "cairn/train/trainee.h"

namespace cairn {

/// Writes the run folder: the config, the metrics and the checkpoints. All ranks call it, and
/// rank 0 does the writing.
class Recorder {
 public:
  /// Makes the folder agree with the trainee's step. This is a start's first change to it, so a
  /// start that is refused leaves an earlier run as it was. `details` go into each manifest.
  Recorder(FileSystem& files, Group& group, Opening& opening, Trainee& trainee, Json details);

  void write(const Json& event);
  void save();

 private:
  void adopt_checkpoint(const Checkpoint& checkpoint);
  void retain();

  FileSystem& files_;
  Group& group_;
  const Config& config_;
  Trainee& trainee_;
  Json details_;
  RunFolder* folder_;
  std::optional<MetricsLog> metrics_;
};

}  // namespace cairn
