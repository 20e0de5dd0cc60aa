#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "cairn/memory/tracker.h"
#include "cairn/report/metric_sink.h"
#include "cairn/report/status_file.h"
#include "cairn/setup/layout.h"
#include "cairn/setup/open_run.h"
#include "cairn/train/output/mistakes.h"
#include "cairn/train/output/uploader.h"
#include "cairn/train/train_state.h"

namespace cairn {

/// Writes the run folder: the config, the metrics and the checkpoints. All ranks call it, and
/// rank 0 does the writing, unless it has died and another rank has taken its place.
class RunWriter {
 public:
  /// Makes the folder agree with the training state's step. This is a start's first change to it,
  /// so a start that is refused leaves an earlier run as it was. The arguments must outlive it.
  RunWriter(FileSystem& files, ProcessGroup& group, const Config& config, const RunSetup& setup,
            TrainState& state, const Splits& data, const Layout& layout);

  /// Passes the event to every sink.
  void write(const Json& event);
  /// Writes the phases that each rank's memory tracker has seen since the last call, and warns of
  /// growth.
  void write_memory(MemoryTracker& tracker);
  void write_trace(const std::string& json);
  /// Writes the picture of the current step's validation, if rank 0 has one.
  void write_picture(const std::optional<Image>& picture);
  /// For rank 0. Writes the details of the current step's validation, with the worst mistakes.
  void write_details(Json details, const MistakeGallery& mistakes, bool is_best);
  /// Records how this start has ended: "finished", "stopped" or "failed". It does not throw.
  void end(const std::string& state, const std::string& error = "");
  /// Names and counts the bad images that it has not named yet.
  void write_bad_images(const std::set<std::string>& problems);

  /// For rank 0. Returns a function that commits a state as the current step's checkpoint, and
  /// removes old ones. It may run later and on another thread, but only one at a time. A state that
  /// is not `agreed` between the ranks is marked so, and removes nothing. For a bucket, the
  /// function only stages the checkpoint, and its upload follows.
  std::function<Checkpoint(const StateList&)> prepare_commit(bool agreed = true);

  bool stages_checkpoints() const { return uploader_.has_value(); }
  /// Throws if the uploads have failed for good. It talks to no other rank.
  void check_uploads() const;
  /// Waits until the run folder has every checkpoint and event, or throws on all ranks.
  void finish();
  /// Does the same without the other ranks, and gives up on a bucket sooner.
  void finish_alone();

  // These two are in takeover.cpp.

  /// For rank 0, before it saves after a failure. It keeps the others from taking over.
  void announce_rescue();

  /// For a rank other than 0 that has lost contact. Returns whether it is now the one that writes,
  /// and has added to the logs what rank 0 did not. It is not if it cannot see the run folder, or
  /// if another rank saves the step.
  bool take_over();

  /// Has the next start pass over checkpoints that the ranks did not compare.
  void return_to_agreed();

  /// Brings the progress and the callbacks' state in the current step's checkpoint up to date. No
  /// save may be under way.
  void amend_progress();

 private:
  /// Rank 0 leaves its mark here when it saves after a failure, where no lock shows that it is
  /// alive.
  static constexpr const char* kRescueName = ".rescue";

  /// For a write that the run can do without. A lost claim on the folder still ends the run.
  static void warn_if_it_fails(const std::function<void()>& write, const char* consequence);

  void adopt_checkpoint(const Checkpoint& checkpoint);
  void write_config();
  void start_status(const RunSetup& setup);
  void write_extra(const Path& path, std::string bytes, const char* consequence);
  /// Whether each event is in the run folder at once. Otherwise the logs get there with a sync.
  bool has_live_logs() const { return storage_.appends && !is_bucket_path(config_.output); }
  void start_uploader();
  void sync_last_events();
  bool wait_for_rank_0();
  void tidy_up(std::optional<int64_t> best);
  void sync_sinks();
  std::optional<int64_t> best_step() const;
  void leave_note(int64_t saved_step) const;

  FileSystem& files_;
  ProcessGroup& group_;
  const Config& config_;
  TrainState& state_;
  const Splits& data_;
  const Layout& layout_;
  RunFolder* folder_;
  std::string claim_;
  StorageAbilities storage_;
  /// On the other ranks: the folder for `take_over`, and the newest `step` and `eval` events.
  std::optional<RunFolder> taken_folder_;
  std::deque<Json> recent_events_;
  std::vector<std::unique_ptr<MetricSink>> sinks_;
  std::set<std::string> bad_images_;
  std::optional<StatusFile> status_;
  /// Its thread uses the members above.
  std::optional<Uploader> uploader_;
};

}  // namespace cairn
