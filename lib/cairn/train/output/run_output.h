#pragma once

#include <memory>
#include <optional>

#include "cairn/train/output/checkpoint_store.h"
#include "cairn/train/output/event_log.h"
#include "cairn/train/output/upload_relay.h"

namespace cairn {

/// One rank's hold on the run folder. It owns the log of events, and on the rank that writes, the
/// store. That is rank 0, unless it has died and another rank has taken its place.
class RunOutput {
 public:
  /// It is collective, and has rank 0 prepare the folder. The arguments must outlive it.
  RunOutput(FileSystem& files, ProcessGroup& group, const Config& config, const RunSetup& setup,
            const Progress& progress);

  FileSystem& files() const { return files_; }
  EventLog& events() { return events_.value(); }

  bool is_writer() const { return store_ != nullptr; }
  /// These two are only for the rank that writes.
  RunFolder& folder() const { return *folder_; }
  CheckpointStore& store() const { return *store_; }

  /// Whether the run folder has that step's checkpoint, whoever has written it.
  bool has_checkpoint(int64_t step) const;

  /// For a rank other than 0 that has lost contact. Returns whether it is now the one that writes,
  /// with logs that are complete. It makes no collective.
  bool take_over();

  /// All ranks call it once the uploads are over. Until then, the others stand by to share them.
  void end_relay() {
    if (relay_) relay_->end();
  }

 private:
  StoreContext store_context();
  /// Tells this node's launcher how far the job has come, for its restarts.
  void leave_note(int64_t saved_step) const;

  FileSystem& files_;
  ProcessGroup& group_;
  const Config& config_;
  const Progress& progress_;
  std::string mark_;                     ///< That of rank 0's claim.
  std::optional<RunFolder> own_folder_;  ///< On the other ranks.
  RunFolder* folder_;
  std::optional<EventLog> events_;
  std::optional<UploadRelay> relay_;
  std::unique_ptr<CheckpointStore> store_;  ///< Its thread uses the members above.
};

}  // namespace cairn
