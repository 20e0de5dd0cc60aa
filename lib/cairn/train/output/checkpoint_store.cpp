#include "cairn/train/output/checkpoint_store.h"

#include <algorithm>

#include "cairn/core/log.h"
#include "cairn/core/stopwatch.h"
#include "cairn/train/output/prepare_folder.h"
#include "cairn/train/output/uploader.h"

namespace cairn {
namespace {

class DirectStore final : public CheckpointStore {
 public:
  explicit DirectStore(StoreContext context) : context_(std::move(context)) {}

  Checkpoint commit(const SaveRequest& request, const StateList& state) override {
    context_.events.sync();
    Checkpoint checkpoint = context_.folder.commit(request.step, state, request.run);
    context_.on_saved(request.step);
    if (request.prunes)
      prune_checkpoints(context_.folder, context_.config.keep, checkpoint.manifest.progress().best);
    return checkpoint;
  }

  bool stages() const override { return false; }
  void write_extra(std::function<void()> write) override { write(); }
  bool wait(double /*seconds*/) override { return true; }
  double outage_seconds() const override { return 0; }

 private:
  StoreContext context_;
};

class StagedStore final : public CheckpointStore {
 public:
  explicit StagedStore(StoreContext context)
      : context_(std::move(context)),
        uploader_({.keep = context_.config.keep,
                   .max_outage_s = 60 * context_.config.max_outage_minutes,
                   .commit = std::bind_front(&StagedStore::upload, this),
                   .sync_logs = [this] { context_.events.sync(); }}) {}

  Checkpoint commit(const SaveRequest& request, const StateList& state) override {
    const auto staged = std::make_shared<StagedCheckpoint>();
    staged->checkpoint =
        write_checkpoint(context_.files, staged->folder.path(), request.step, state, request.run);
    staged->prunes = request.prunes;
    uploader_.add(staged);
    return {.folder = context_.folder.checkpoint_path(request.step),
            .manifest = staged->checkpoint.manifest};
  }

  bool stages() const override { return true; }
  void write_extra(std::function<void()> write) override { uploader_.add_extra(std::move(write)); }
  bool wait(double seconds) override { return uploader_.wait(seconds); }
  double outage_seconds() const override { return uploader_.outage_seconds(); }

 private:
  /// It runs on the uploader's thread.
  void upload(const StagedCheckpoint& staged, const std::optional<BestScore>& best) {
    const Stopwatch uploading;
    const int64_t step = staged.checkpoint.step();
    open_verified_checkpoint(context_.files, staged.checkpoint.folder);
    context_.events.sync();
    context_.folder.adopt(staged.checkpoint);
    log::info("uploaded ", context_.folder.checkpoint_path(step), " (",
              fixed(uploading.seconds(), 2), " s)");
    newest_ = std::max(newest_, step);
    context_.on_saved(newest_);
    if (staged.prunes) prune_checkpoints(context_.folder, context_.config.keep, best);
  }

  StoreContext context_;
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
