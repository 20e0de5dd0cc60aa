#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/checkpoint/claim.h"
#include "cairn/checkpoint/storage_probe.h"
#include "cairn/checkpoint/verification.h"

namespace cairn {

/// The checkpoints of one run. A folder named `step-N` is always whole: it gets that name in one
/// rename after all its files are synced, and loses it in one rename before it is deleted. On
/// storage that cannot rename folders, the manifest is written last and removed first instead, and
/// a folder without one does not count.
class RunFolder {
 public:
  RunFolder(FileSystem& files, Path root)
      : files_(files), root_(std::move(root)), claim_(files, root_) {}

  const Path& root() const { return root_; }
  Path config_path() const { return root_ / kConfigName; }
  Path checkpoint_path(int64_t step) const;

  /// In rising order.
  std::vector<int64_t> steps() const;

  /// Warns of each damaged one that it passes over. Nothing if there are no checkpoints; an error
  /// if there are some and none is intact.
  std::optional<Checkpoint> newest_intact(const std::string& only_file = "") const;
  std::optional<Checkpoint> newest_intact(const Verifier& verify) const;

  /// Creates the folder, and keeps other jobs out while this object lives. What follows needs it.
  /// It waits that long for a job that holds the folder to end, and finds out what the storage can
  /// do.
  void lock(double patience_s = 0);
  /// Takes the lock of a folder that exists, if it is free.
  bool try_lock();

  const StorageAbilities& storage() const { return storage_; }
  /// For a process that has not locked the folder, and is told by one that has.
  void set_storage(const StorageAbilities& storage) { storage_ = storage; }

  /// Once it is taken, this object refuses to change a folder that has lost it.
  Claim& claim() { return claim_; }
  const Claim& claim() const { return claim_; }

  /// It replaces what an earlier attempt at the same step has left.
  Checkpoint commit(int64_t step, const StateList& state, const RunRecord& run,
                    const SavingRanks& ranks = {});

  /// Commits a copy of a checkpoint from elsewhere.
  void adopt(const Checkpoint& checkpoint, Carriers carriers = {});

  // These are in rollback.cpp.

  /// Prepares to continue from `step`: moves later checkpoints to `set-aside/`, removes what
  /// unfinished saves left, and puts back the metrics that the step's checkpoint was set aside
  /// with.
  void rewind_to(int64_t step);

  /// Makes one of this run's checkpoints the newest. It may be in `set-aside/`. The checkpoints
  /// that make way for it go there, each with a copy of the metrics.
  void roll_back_to(const Checkpoint& target);
  /// The target of a rollback that was interrupted.
  std::optional<Path> pending_rollback() const;

  /// Sets aside the newest checkpoints that the ranks did not compare, if an agreed one is left.
  void return_to_agreed();

  /// Moves a file or folder to `set-aside/`, says so, and returns its new path. `what` describes
  /// it.
  Path set_aside(const Path& path, const std::string& what);

  // This is in retention.cpp.

  /// Returns the checkpoint that `best` points to, if there is one.
  std::optional<Path> linked_best() const;

  /// Points `best`, which is a text file where there are no links, at that checkpoint, and removes
  /// all but it, the newest `keep`, as many but at most three that are agreed and not diverged, and
  /// the newest that reads back intact. If the best step has no checkpoint, the link and its target
  /// stay.
  void retain(int64_t keep, std::optional<int64_t> best);

 private:
  Path checkpoints() const { return root_ / kCheckpointsName; }
  void publish(int64_t step, const std::function<void(const Path&)>& fill);
  void discard(int64_t step);
  void remove_manifest_first(const Path& folder);
  /// Renames a file or a checkpoint's folder, or else copies and removes it.
  void move(const Path& from, const Path& to);
  void copy_if_claimed(const Path& from, const Path& to, Carriers& carriers);
  void remove_unfinished();
  void remove_old(int64_t keep, std::optional<int64_t> best);
  /// Nothing if the manifest is damaged.
  std::optional<Checkpoint> peek(const Path& folder) const;
  void bring_back(const Path& folder, int64_t step);
  void bring_back_best(const BestScore& best);
  void link_best(const Path& target);

  FileSystem& files_;
  Path root_;
  std::unique_ptr<FileLock> lock_;
  StorageAbilities storage_;
  Claim claim_;
};

/// These two turn 500 into "step-00000500", and back.
std::string step_name(int64_t step);
std::optional<int64_t> step_of_name(const std::string& name);

/// What a user's PATH names: a run folder, or one checkpoint.
struct CheckpointLocation {
  std::optional<Path> run_folder;  ///< Nothing for a checkpoint that was copied out of its run.
  std::optional<Path> checkpoint;  ///< Nothing if the path is a run folder.
};

/// Whether the path is a run's `best`, but is no link: a copy has made a text file of it, or the
/// disk has no links.
bool is_best_without_link(FileSystem& files, const Path& path);

/// The checkpoint that a run's `best` names, if that is a text file and the checkpoint exists.
std::optional<Path> best_by_text(FileSystem& files, const Path& run_folder);

/// Follows links, and also takes a file of a checkpoint or a run's `checkpoints` folder.
CheckpointLocation locate_checkpoint(FileSystem& files, const Path& path);

/// Returns the folder of the run that a checkpoint lies in, or nothing if it was copied out.
std::optional<Path> run_folder_of(FileSystem& files, const Checkpoint& checkpoint);

/// The checkpoint at `path`, or the newest intact one of the run there, verified.
Checkpoint find_checkpoint(FileSystem& files, const Path& path, const std::string& only_file = "");
Checkpoint find_checkpoint(FileSystem& files, const Path& path, const Verifier& verify);

}  // namespace cairn
