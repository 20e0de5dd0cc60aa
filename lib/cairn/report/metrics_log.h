#pragma once

#include <cstdint>
#include <memory>

#include "cairn/core/file_system.h"
#include "cairn/core/json.h"

namespace cairn {

/// metrics.jsonl: one object a line, each with `event` and `step`, in the order of the steps.
class MetricsLog {
 public:
  /// Keeps the lines up to `last_step`. Later ones describe steps that are about to be made again.
  MetricsLog(FileSystem& files, const Path& path, int64_t last_step);

  /// A number that is not finite is written as null.
  void write(const Json& event);

  /// Call it before a checkpoint commits, so that no step that it covers can go missing.
  void sync() { file_->sync(); }

 private:
  std::unique_ptr<WritableFile> file_;
};

}  // namespace cairn
