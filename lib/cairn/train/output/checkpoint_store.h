#pragma once

#include <functional>
#include <memory>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/train/output/event_log.h"

namespace cairn {

/// A checkpoint that is to be written.
struct SaveRequest {
  int64_t step = 0;
  RunRecord run;
  /// Whether old checkpoints may go once it is there. They stay beside one that a failure has left.
  bool prunes = true;
  SavingRanks ranks = {};
};

/// How far the run folder is behind what its store was given.
struct Backlog {
  bool lacks_newest = false;
  bool lacks_best = false;
  /// For how long the storage has failed, or has not answered.
  double stalled_s = 0;
  /// How long the last upload took.
  double upload_s = 0;
  Path staging = {};  // NOLINT(readability-redundant-member-init): it may be left out
};

/// Puts checkpoints and lesser files into the run folder. Only the rank that writes has one, and no
/// method is collective.
class CheckpointStore {
 public:
  virtual ~CheckpointStore() = default;

  /// Commits the state, after the events so far. Any thread may call it. A second call may overtake
  /// one that hangs, if it does not prune.
  virtual Checkpoint commit(const SaveRequest& request, const StateList& state) = 0;
  /// Whether `commit` leaves the checkpoint on this machine, from where its upload follows.
  virtual bool stages() const = 0;

  /// Makes a write that the run can do without, now or later.
  virtual void write_extra(std::function<void()> write) = 0;

  /// Waits up to that long, and returns whether the run folder has all that it was given. It throws
  /// once the uploads have failed for good.
  virtual bool wait(double seconds) = 0;
  virtual Backlog backlog() const = 0;
};

/// What a store works with. The references must outlive it.
struct StoreContext {
  FileSystem& files;
  RunFolder& folder;
  EventLog& events;
  CheckpointConfig config;
  /// Called with the step of the newest checkpoint, each time that one has reached the folder.
  std::function<void(int64_t step)> on_saved;
  /// Those that may share an upload.
  Carriers carriers;
};

/// Returns a store that writes straight into the folder.
std::unique_ptr<CheckpointStore> make_direct_store(StoreContext context);

/// Returns a store that writes to the local disk, and uploads on a thread of its own.
std::unique_ptr<CheckpointStore> make_staged_store(StoreContext context);

}  // namespace cairn
