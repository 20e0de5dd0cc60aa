#pragma once

#include <memory>

#include "cairn/report/log_file.h"
#include "cairn/report/metric_sink.h"

namespace cairn {

/// Scalars, pictures and the config as event files for TensorBoard, one file for each start of the
/// run.
class TensorBoardLog final : public MetricSink {
 public:
  /// Cuts from the earlier files what follows `last_step`, and with `redoes_validation` that step's
  /// scores, so that each step is there once.
  TensorBoardLog(FileSystem& files, const Path& folder, int64_t last_step, bool redoes_validation,
                 bool can_append = true);

  /// Takes an event of the metrics. Those of steps and validations become train/NAME and val/NAME.
  void write(const Json& event) override;

  void write_config(int64_t step, const std::string& yaml);
  void write_picture(int64_t step, const std::string& name, const std::string& png) override;

  /// A failure is only a warning.
  void sync() override;

 private:
  std::unique_ptr<LogFile> file_;
};

}  // namespace cairn
