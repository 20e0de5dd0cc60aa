#pragma once

#include <cstdint>
#include <memory>

#include "cairn/core/file_system.h"
#include "cairn/core/json.h"

namespace cairn {

/// metrics.jsonl: one object a line, each with `event` and `step`, in the order of the steps. Only
/// a `checkpoint` line may come late, when its save has ended.
class MetricsLog {
 public:
  /// Keeps the lines up to `last_step`. Later ones describe steps that are about to be made again,
  /// as does the last step's event of the kind `redone`.
  MetricsLog(FileSystem& files, const Path& path, int64_t last_step,
             const std::string& redone = "");

  /// A number that is not finite is written as null.
  void write(const Json& event);

  /// Call it before a checkpoint commits, so that no step that it covers can go missing. Another
  /// thread may be writing meanwhile.
  void sync() { file_->sync(); }

 private:
  std::unique_ptr<WritableFile> file_;
};

}  // namespace cairn
