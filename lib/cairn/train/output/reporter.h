#pragma once

#include <set>

#include "cairn/memory/tracker.h"
#include "cairn/train/output/mistakes.h"
#include "cairn/train/output/run_output.h"

namespace cairn {

/// Writes what a run reports beside its steps and its checkpoints. All ranks make the same calls,
/// except where a method says otherwise.
class Reporter {
 public:
  /// The arguments must outlive it.
  Reporter(ProcessGroup& group, RunOutput& output, const Progress& progress)
      : group_(group), output_(output), progress_(progress) {}

  /// Logs the phases that each rank's tracker has seen since the last call, and warns of growth.
  void write_memory(MemoryTracker& tracker);
  /// Names and counts the bad images that it has not named yet.
  void write_bad_images(const std::set<std::string>& problems);
  /// Writes rank 0's trace.
  void write_trace(const std::string& json);
  /// Writes the picture of the current step's validation, if rank 0 has one.
  void write_picture(const std::optional<Image>& picture);
  /// For rank 0 alone. Writes the details of the current step's validation, with the worst
  /// mistakes.
  void write_details(Json details, const MistakeGallery& mistakes, bool is_best);

 private:
  void write_file(const Path& name, std::string bytes, const char* consequence);

  ProcessGroup& group_;
  RunOutput& output_;
  const Progress& progress_;
  std::set<std::string> bad_images_;
};

}  // namespace cairn
