#pragma once

#include <future>

#include "cairn/checkpoint/snapshot.h"
#include "cairn/core/stopwatch.h"
#include "cairn/launch/errand.h"
#include "cairn/train/output/run_output.h"

namespace cairn {

/// Saves checkpoints, one at a time: in the background where the ranks that save a share have
/// snapshots, and otherwise while all wait. All ranks make the same calls.
///
/// A save that the disk fails is a warning, until `checkpoint.max_failures` have failed in a row.
/// Other errors, such as a state that is not finite, are thrown.
class Checkpointer {
 public:
  /// What is saved. The references and the parts must outlive the checkpointer.
  struct Source {
    StateList state;
    const Progress& progress;
    std::optional<Snapshot>& snapshot;
    /// Returns what a checkpoint is to say of the run as it is now.
    std::function<RunRecord()> describe;
    /// Whether the ranks round alike, so that any difference between their states is a fault.
    bool ranks_are_alike = true;
    /// Whether no rank has all of the state.
    std::function<bool()> is_sharded = [] { return false; };
  };

  /// A sharded state is saved this often, since no survivor can save it.
  static constexpr double kShardedSaveSeconds = 120;

  Checkpointer(const CheckpointConfig& config, ProcessGroup& group, RunOutput& output,
               Source source);

  /// Checks that all ranks have the same state, waits for the save before, and starts a new one.
  void save();

  /// Logs a save that has ended, or throws its error. It neither waits nor talks to other ranks.
  void poll();

  /// Whether a save is due by the clock. It talks to no other rank.
  bool wants_save() const;
  /// Whether the current step has yet to be given to `save`.
  bool has_unsaved_steps() const { return source_.progress.step() != requested_step_; }

  /// Waits for the save under way and the uploads. If the last save failed, it throws that error on
  /// all ranks.
  void finish();

  /// Replaces the scalars of those parts in the current step's checkpoint. No save may be under
  /// way.
  void amend(const StateList& parts);

  /// After an error, saves the state if that `is_whole` and this rank can write the run folder, and
  /// waits for the uploads. Returns whether the folder then has the last step. A sharded state
  /// needs all ranks to call it, and otherwise it talks to no other rank. It only warns if it
  /// fails.
  bool rescue(const std::exception_ptr& error, bool is_whole = true);

  /// Waits for the save under way, which leaves the snapshot unused. It talks to no other rank.
  /// With `is_last`, a failure is no longer only a warning.
  void collect(bool is_last = false);

 private:
  struct Written {
    Checkpoint checkpoint;
    double seconds = 0;
  };

  /// Returns whether the ranks had the same state. They have it afterwards, unless it throws.
  bool bring_to_agreement();
  /// Waits a moment for the save under way, and returns whether it goes on.
  bool is_still_writing();
  /// Waits for the save under way, but not beyond an overdue stop. Returns whether none is under
  /// way.
  bool collect_unless_overdue();
  /// Returns the ranks that have a share, with that tag.
  SavingRanks saving_ranks(int tag) const;
  /// Rank 0's part of `save`, and that of the others with a share.
  void start_writing(SavingRanks ranks, bool agreed, double stalled_s);
  void start_serving(const SavingRanks& ranks);
  /// Returns whether this rank's share of the save before has gone, waiting as
  /// `collect_unless_overdue` does.
  bool has_served();
  /// Commits the state, and dismisses the other ranks.
  Written write(const SaveRequest& request, const StateList& state);
  /// Saves a whole state after an error, on the one rank that is to.
  void rescue_whole(bool is_alone);
  /// Saves a sharded state after an error, if all ranks are there for that.
  void rescue_shares(bool is_alone);
  /// Writes the live state while the caller waits.
  void save_at_once(const SaveRequest& request, double stalled_s);
  /// Waits a moment. Returns whether all is in the run folder that there is time for, counting the
  /// grace period from `hurried_s` ago. It throws if that has passed and the bucket does not
  /// answer.
  bool settle(double hurried_s);
  /// Waits for the uploads without the other ranks, and gives up on a bucket sooner than `finish`.
  void finish_alone();
  /// Follows the measured time that a save takes to last.
  void plan_for_a_stop();
  SaveRequest request_for(bool agreed) const;
  void log_save(const Written& written, bool in_background);

  CheckpointConfig config_;
  ProcessGroup& group_;
  RunOutput& output_;
  Source source_;
  Errand background_;
  std::future<Written> writing_;
  std::future<void> serving_;
  int saves_ = 0;
  /// It is set once a save has broken off, because a rank was lost with its share.
  std::exception_ptr broke_off_;
  Stopwatch since_save_;
  /// How long the last save took to write, and to last. Both are 0 until they are measured.
  double write_s_ = 0;
  double lasting_s_ = 0;
  bool has_warned_of_grace_ = false;
  double stall_s_ = 0;
  double check_s_ = 0;
  int64_t saved_step_;
  int64_t requested_step_;
  /// The saves that have failed in a row, and the error of the last.
  int64_t failures_ = 0;
  std::string failure_;
  Stopwatch since_failure_;
  // Both flags only ever turn true. The first stops a rescue, and the second its wait.
  /// An error has shown that no further save can or should be made.
  bool has_given_up_ = false;
  /// Nothing more will reach the run folder by waiting.
  bool has_finished_ = false;
};

}  // namespace cairn
