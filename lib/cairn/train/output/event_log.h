#pragma once

#include <deque>
#include <optional>

#include "cairn/report/metric_sink.h"
#include "cairn/report/status_file.h"
#include "cairn/setup/open_run.h"
#include "cairn/train/progress.h"

namespace cairn {

/// Passes a run's events to the sinks and to status.json. Every rank has one, and gives it the same
/// steps and scores. Those that do not write remember the newest, in case they have to take over.
///
/// No method is collective. `sync` is for any thread, and the others for the training thread.
class EventLog {
 public:
  /// The arguments must outlive it.
  EventLog(FileSystem& files, const Config& config, const Progress& progress,
           StorageAbilities storage)
      : files_(files), config_(config), progress_(progress), storage_(storage) {}

  /// Opens the sinks and the status file in the folder that rank 0 has prepared.
  void open(const RunSetup& setup, int64_t ranks);
  /// Opens the logs in a folder that this rank has taken over, and adds what rank 0 did not write.
  /// It throws if that would leave a gap.
  void reopen(const RunFolder& folder);
  /// From now on the events also go to that file, which must be on a disk. Call it before any other
  /// thread uses the log.
  void copy_to(const Path& file);
  std::string run_id() const { return status_ ? status_->run_id() : ""; }
  /// Shows in the status that the folder has that step's checkpoint. Any thread may call it.
  void note_saved(int64_t step);
  /// Whether it has seen a step, without which it cannot be reopened.
  bool remembers_events() const { return !recent_.empty(); }

  void write(const Json& event);
  void write_picture(const std::string& name, const std::string& png);
  /// Shows the progress's best score in the status.
  void note_best();
  /// Records how this start has ended: "finished", "stopped" or "failed". It does not throw.
  void end(const std::string& state, const std::string& error = "");

  /// Makes the events so far last.
  void sync();
  /// Does so only for the file of `copy_to`.
  void sync_copy();
  /// Does so where they would otherwise not reach the folder at all. It waits only a few seconds,
  /// and only warns if it fails.
  void sync_last_events();

 private:
  /// Whether each event is in the run folder at once. Otherwise the logs get there with a sync.
  bool is_live() const { return storage_.appends && !is_bucket_path(config_.output); }
  SinkContext context_at(int64_t step, bool repeats_validation) const;
  void open_status(const RunSetup& setup, int64_t ranks);

  FileSystem& files_;
  const Config& config_;
  const Progress& progress_;
  StorageAbilities storage_;
  const RunFolder* folder_ = nullptr;  ///< Null unless this rank writes.
  std::deque<Json> recent_;
  std::vector<std::unique_ptr<MetricSink>> sinks_;
  std::unique_ptr<MetricSink> copy_;
  std::optional<StatusFile> status_;
};

}  // namespace cairn
