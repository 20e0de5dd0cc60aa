#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "cairn/core/stopwatch.h"
#include "cairn/launch/errand.h"
#include "cairn/train/output/checkpoint_store.h"

namespace cairn {

/// A checkpoint that waits on the local disk for its upload.
struct StagedCheckpoint {
  Checkpoint checkpoint;
  bool prunes = true;
};

/// Takes checkpoints to a bucket on a thread of its own, and tries again through an outage.
///
/// The best checkpoint goes first and then the newest, since the machine may be lost at any moment.
/// While they wait, it drops those that the run folder would not keep. After a stop, it breaks off
/// whatever holds up the newest, and then uploads only the best.
class Uploader {
 public:
  struct Options {
    int64_t keep = 1;
    double max_outage_s = 0;
    std::function<void(const Checkpoint&)> commit;
    /// Removes old checkpoints from the bucket. `best` is the run's, as of its newest checkpoint.
    std::function<void(const std::optional<BestScore>& best)> prune;
    /// Removes a checkpoint from the disk.
    std::function<void(const Checkpoint&)> drop;
    /// Uploads the logs, about once a minute.
    std::function<void()> sync_logs;
  };

  explicit Uploader(Options options);

  void add(StagedCheckpoint staged);
  /// Makes one attempt at a write that the run can do without. Only the last few wait.
  void add_extra(std::function<void()> write);

  /// Returns whether all was uploaded within that time, or throws the error that has ended the
  /// uploads.
  bool wait(double seconds);
  Backlog backlog() const;

 private:
  // These require the lock.
  bool is_best(int64_t step) const { return best_ && best_->step == step; }
  bool has_work() const { return !waiting_.empty() || needs_pruning_ || !extras_.empty(); }
  void drop_needless();
  void make_way_for_newest();
  /// Returns work that takes the lock itself if it needs it.
  std::function<void()> next_job();
  /// Returns the seconds until the next attempt.
  double note_failure(const Error& error);

  void work(const std::stop_token& stop);

  Options options_;
  Errand errand_;
  mutable std::mutex mutex_;  ///< It guards all below but the thread.
  std::condition_variable_any changed_;
  std::map<int64_t, StagedCheckpoint> waiting_;  ///< By step. It has the one on its way too.
  int64_t newest_ = 0;
  std::optional<int64_t> on_its_way_;
  std::optional<BestScore> best_;
  bool needs_pruning_ = false;
  std::deque<std::function<void()>> extras_;
  bool is_busy_ = false;
  double upload_s_ = 0;
  std::optional<Stopwatch> outage_;
  double next_warning_s_ = 0;
  std::exception_ptr error_;
  std::jthread thread_;
};

}  // namespace cairn
