#include "cairn/train/output/run_output.h"

#include <algorithm>

#include "cairn/launch/restart_note.h"
#include "cairn/train/output/prepare_folder.h"
#include "cairn/train/output/writer_election.h"

namespace cairn {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StorageAbilities, renames_folders, has_links, appends, has_locks,
                                   has_conditional_writes)

RunOutput::RunOutput(FileSystem& files, ProcessGroup& group, const Config& config,
                     const RunSetup& setup, const Progress& progress)
    : files_(files),
      group_(group),
      config_(config),
      progress_(progress),
      folder_(group.is_leader() ? setup.folder.get() : &own_folder_.emplace(files, config.output)) {
  folder_->set_storage(group.broadcast(nlohmann::json(folder_->storage())));
  events_.emplace(files, config, progress, folder_->storage());
  if (is_bucket_path(config.output)) relay_.emplace(group);
  group.on_leader([&] {
    prepare_run_folder(files, config, setup, progress);
    mark_ = folder_->claim().own_mark();
    events().open(setup, group.size());
    store_ =
        (is_bucket_path(config.output) ? make_staged_store : make_direct_store)(store_context());
  });
  if (std::string mark = group.broadcast(mark_); !group.is_leader()) mark_ = std::move(mark);
  leave_note(progress.step());
}

StoreContext RunOutput::store_context() {
  return {.files = files_,
          .folder = *folder_,
          .events = events(),
          .config = config_.checkpoint,
          .on_saved =
              [this](int64_t step) {
                leave_note(step);
                events().note_saved(step);
              },
          .carriers = relay_ ? relay_->carriers() : Carriers()};
}

void RunOutput::leave_note(int64_t saved_step) const {
  if (group_.env().launched && group_.env().local_rank == 0) {
    leave_restart_note(
        {.run_folder = config_.output, .saved_step = saved_step, .job = Claim::job_of(mark_)});
  }
}

bool RunOutput::has_checkpoint(int64_t step) const {
  return std::ranges::count(folder_->steps(), step) > 0;
}

bool RunOutput::take_over() {
  // Rank 0 may learn of the failure only when this rank ends.
  if (group_.sees_leader_running() || !events().remembers_events() ||
      !win_run_folder(files_, *folder_, mark_, progress_.step())) {
    return false;
  }
  events().reopen(*folder_);
  store_ = make_direct_store(store_context());
  return true;
}

}  // namespace cairn
