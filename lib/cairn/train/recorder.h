#pragma once

#include <memory>
#include <optional>

#include "cairn/memory/ledger.h"
#include "cairn/report/metrics_log.h"
#include "cairn/train/layout.h"
#include "cairn/train/opening.h"
#include "cairn/train/trainee.h"

namespace cairn {

/// Writes the run folder: the config, the metrics and the checkpoints. All ranks call it, and
/// rank 0 does the writing.
class Recorder {
 public:
  /// Makes the folder agree with the trainee's step. This is a start's first change to it, so a
  /// start that is refused leaves an earlier run as it was. The arguments must outlive it.
  Recorder(FileSystem& files, Group& group, Opening& opening, Trainee& trainee, const Splits& data,
           const Layout& layout);

  void write(const Json& event);
  /// Writes the phases that each rank's ledger has seen since the last call, and warns of growth.
  void write_memory(Ledger& ledger);
  void save();

 private:
  void adopt_checkpoint(const Checkpoint& checkpoint);
  void write_config();
  void retain();

  FileSystem& files_;
  Group& group_;
  const Config& config_;
  Trainee& trainee_;
  const Splits& data_;
  const Layout& layout_;
  RunFolder* folder_;
  std::optional<MetricsLog> metrics_;
};

}  // namespace cairn
