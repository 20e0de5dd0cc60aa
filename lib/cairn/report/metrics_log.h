#pragma once

#include <cstdint>

#include "cairn/core/file_names.h"
#include "cairn/report/log_file.h"
#include "cairn/report/metric_sink.h"

namespace cairn {

/// metrics.jsonl: one object a line, each with `event` and `step`, in the order of the steps. Only
/// a `checkpoint` line may come late, when its save has ended.
class MetricsLog final : public MetricSink {
 public:
  /// Keeps the lines up to `last_step`. Later ones describe steps that are about to be made again,
  /// as does the last step's event of the kind `redone`.
  MetricsLog(FileSystem& files, const Path& path, int64_t last_step, const std::string& redone = "",
             bool can_append = true);

  /// A number that is not finite is written as null.
  void write(const Json& event) override;

  void sync() override { file_.sync(); }

 private:
  struct Kept;
  MetricsLog(FileSystem& files, const Path& path, const Kept& kept, bool can_append);

  LogFile file_;
};

/// Calls `use` with each whole event in the file, if there is a file.
void for_each_event(FileSystem& files, const Path& path,
                    const std::function<void(const Json&)>& use);

/// Returns the `step` and `eval` events of the steps from `first` to `last`, in their order.
std::vector<Json> read_results(FileSystem& files, const Path& path, int64_t first, int64_t last);

/// The step of the last `step` event in the file, or 0.
int64_t last_logged_step(FileSystem& files, const Path& path);

/// Says which lines are no events, and which steps up to `last_step` are missing or come twice. It
/// is empty for a sound log.
std::string find_damage_in_log(FileSystem& files, const Path& path, int64_t last_step);

}  // namespace cairn
