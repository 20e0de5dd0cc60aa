#pragma once

#include <future>

#include "cairn/checkpoint/snapshot.h"
#include "cairn/core/stopwatch.h"
#include "cairn/train/output/run_output.h"

namespace cairn {

/// Saves checkpoints, one at a time: in the background where rank 0 has a snapshot, and otherwise
/// while all wait. All ranks make the same calls.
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
  };

  Checkpointer(const CheckpointConfig& config, ProcessGroup& group, RunOutput& output,
               Source source);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  /// Lets a save under way end, and shows its error.
  ~Checkpointer();

  /// Checks that all ranks have the same state, waits for the save before, and starts a new one.
  void save();

  /// Logs a save that has ended, or throws its error. It neither waits nor talks to other ranks.
  void poll();

  /// Whether the last save failed, and long enough ago to make another.
  bool wants_retry() const;

  /// Waits for the save under way and the uploads. If the last save failed, it throws that error on
  /// all ranks.
  void finish();

  /// Replaces the scalars of those parts in the current step's checkpoint. No save may be under
  /// way.
  void amend(const StateList& parts);

  /// After an error that has left the state whole, saves it if this rank can write the run folder.
  /// It talks to no other rank, and only warns if it fails.
  void rescue(const std::exception_ptr& error);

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
  /// Waits for the uploads without the other ranks, and gives up on a bucket sooner than `finish`.
  void finish_alone();
  SaveRequest request_for(bool agreed) const;
  void log_save(const Written& written, bool in_background);

  CheckpointConfig config_;
  ProcessGroup& group_;
  RunOutput& output_;
  Source source_;
  std::future<Written> writing_;
  double stall_s_ = 0;
  double check_s_ = 0;
  int64_t saved_step_;
  /// The saves that have failed in a row, and the error of the last.
  int64_t failures_ = 0;
  std::string failure_;
  Stopwatch since_failure_;
  // Both flags only ever turn true. The first stops a rescue, and the second the destructor's wait.
  /// An error has shown that no further save can or should be made.
  bool has_given_up_ = false;
  /// Nothing more will reach the run folder by waiting.
  bool has_finished_ = false;
};

}  // namespace cairn
