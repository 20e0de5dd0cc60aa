#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/core/stopwatch.h"
#include "cairn/core/temporary_files.h"

namespace cairn {

/// A checkpoint that waits on the local disk for its upload.
struct StagedCheckpoint {
  TemporaryFolder folder{"cairn-upload-"};
  Checkpoint checkpoint;
  bool prunes = true;
};

/// Takes checkpoints to a bucket on a thread of its own, and tries again through an outage.
///
/// The best checkpoint goes first and then the newest, since the machine may be lost at any moment.
/// While they wait, it drops those that the run folder would not keep.
class Uploader {
 public:
  struct Options {
    int64_t keep = 1;
    double max_outage_s = 0;
    /// Commits one checkpoint. `best` is the run's best score, as of its newest checkpoint.
    std::function<void(const StagedCheckpoint&, const std::optional<BestScore>& best)> commit;
    /// Uploads the logs. It is also called about once a minute.
    std::function<void()> sync_logs;
  };

  explicit Uploader(Options options);

  void add(std::shared_ptr<const StagedCheckpoint> staged);
  /// Makes one attempt at a write that the run can do without. Only the last few wait.
  void add_extra(std::function<void()> write);

  /// Returns whether all was uploaded within that time, or throws the error that has ended the
  /// uploads.
  bool wait(double seconds);
  /// For how long the attempts have been failing.
  double outage_seconds() const;

 private:
  bool is_best(const StagedCheckpoint& staged) const {
    return best_ && best_->step == staged.checkpoint.step();
  }
  void work(const std::stop_token& stop);
  std::function<void()> next_job();
  /// Returns the seconds until the next attempt.
  double note_failure(const Error& error);

  Options options_;
  mutable std::mutex mutex_;  ///< It guards all below but the thread.
  std::condition_variable_any changed_;
  std::vector<std::shared_ptr<const StagedCheckpoint>> waiting_;  ///< The newest is last.
  std::optional<BestScore> best_;
  std::deque<std::function<void()>> extras_;
  bool is_busy_ = false;
  std::optional<Stopwatch> outage_;
  double next_warning_s_ = 0;
  std::exception_ptr error_;
  std::jthread thread_;
};

}  // namespace cairn
