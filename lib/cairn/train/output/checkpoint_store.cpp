#include "cairn/train/output/checkpoint_store.h"

#include <algorithm>
#include <atomic>
#include <shared_mutex>

#include "cairn/core/log.h"
#include "cairn/core/stopwatch.h"
#include "cairn/setup/staging.h"
#include "cairn/train/output/prepare_folder.h"
#include "cairn/train/output/uploader.h"

namespace cairn {
namespace {

class DirectStore final : public CheckpointStore {
 public:
  explicit DirectStore(StoreContext context) : context_(std::move(context)) {}

  Checkpoint commit(const SaveRequest& request, const StateList& state) override {
    context_.events.sync();
    std::shared_lock writing(folder_mutex_);
    Checkpoint checkpoint = context_.folder.commit(request.step, state, request.run, request.ranks);
    writing.unlock();
    const std::unique_lock alone(folder_mutex_, std::try_to_lock);
    const bool is_newest = request.step >= newest_;
    if (is_newest) context_.on_saved(newest_ = request.step);
    if (request.prunes && alone && is_newest) {
      prune_checkpoints(context_.folder, context_.config.keep, checkpoint.manifest.progress().best);
    }
    return checkpoint;
  }

  bool stages() const override { return false; }
  void write_extra(std::function<void()> write) override { write(); }
  bool wait(double /*seconds*/) override { return true; }
  Backlog backlog() const override { return {}; }

 private:
  StoreContext context_;
  /// Pruning would take another commit's folder for one that a crash has left.
  std::shared_mutex folder_mutex_;
  std::atomic<int64_t> newest_ = 0;
};

class StagedStore final : public CheckpointStore {
 public:
  explicit StagedStore(StoreContext context)
      : context_(std::move(context)),
        staging_(context_.files, context_.folder, context_.events.run_id()),
        uploader_(
            {.keep = context_.config.keep,
             .max_outage_s = 60 * context_.config.max_outage_minutes,
             .commit = std::bind_front(&StagedStore::upload, this),
             .prune =
                 [this](const std::optional<BestScore>& best) {
                   prune_checkpoints(context_.folder, context_.config.keep, best);
                 },
             .drop = [this](const Checkpoint& staged) { context_.files.remove(staged.folder); },
             .sync_logs = [this] { context_.events.sync(); }}) {
    context_.events.copy_to(staging_.metrics_path());
  }
  StagedStore(const StagedStore&) = delete;
  StagedStore& operator=(const StagedStore&) = delete;
  ~StagedStore() override {
    if (const Backlog left = uploader_.backlog(); left.lacks_newest || left.lacks_best) {
      staging_.leave_behind();
    }
  }

  Checkpoint commit(const SaveRequest& request, const StateList& state) override {
    const Path folder = staging_.checkpoint_path(request.step);
    context_.events.sync_copy();
    make_lasting_folders(context_.files, folder);
    Checkpoint checkpoint;
    try {
      checkpoint =
          write_checkpoint(context_.files, folder, request.step, state, request.run, request.ranks);
    } catch (const Error&) {
      context_.files.remove(folder);  // The disk may be full.
      throw;
    }
    context_.files.sync_folder(folder);
    uploader_.add({.checkpoint = checkpoint, .prunes = request.prunes});
    checkpoint.folder = context_.folder.checkpoint_path(request.step);
    return checkpoint;
  }

  bool stages() const override { return true; }
  void write_extra(std::function<void()> write) override { uploader_.add_extra(std::move(write)); }
  bool wait(double seconds) override { return uploader_.wait(seconds); }
  Backlog backlog() const override {
    Backlog left = uploader_.backlog();
    left.staging = staging_.path();
    return left;
  }

 private:
  /// It runs on the uploader's thread.
  void upload(const Checkpoint& staged) {
    const Stopwatch uploading;
    const int64_t step = staged.step();
    open_verified_checkpoint(context_.files, staged.folder);
    context_.events.sync();
    context_.folder.adopt(staged, context_.carriers);
    log::info("uploaded ", context_.folder.checkpoint_path(step), " (",
              fixed(uploading.seconds(), 2), " s)");
    newest_ = std::max(newest_, step);
    context_.on_saved(newest_);
  }

  StoreContext context_;
  StagingFolder staging_;
  int64_t newest_ = 0;
  Uploader uploader_;  ///< Its thread uses the members above.
};

}  // namespace

std::unique_ptr<CheckpointStore> make_direct_store(StoreContext context) {
  return std::make_unique<DirectStore>(std::move(context));
}

std::unique_ptr<CheckpointStore> make_staged_store(StoreContext context) {
  return std::make_unique<StagedStore>(std::move(context));
}

}  // namespace cairn
