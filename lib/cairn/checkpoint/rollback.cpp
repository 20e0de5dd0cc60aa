// Takes a run back to an earlier checkpoint, in a way that can be interrupted and undone.
#include <ranges>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/core/file_names.h"
#include "cairn/core/file_parts.h"
#include "cairn/core/log.h"

namespace cairn {

void RunFolder::rewind_to(int64_t step) {
  remove_unfinished();
  for (const int64_t later : steps()) {
    if (later > step) set_aside(checkpoint_path(later), "a damaged or later checkpoint");
  }
  files_.sync_folder(checkpoints());
  if (const Path own = checkpoint_path(step) / kMetricsName; files_.exists(own)) {
    keep_parts(files_, root_ / kMetricsName, 1);
    move(own, root_ / kMetricsName);
    files_.sync_folder(root_);
  }
  if (files_.exists(root_ / kRollbackName)) {
    files_.remove(root_ / kRollbackName);
    files_.sync_folder(root_);
  }
}

void RunFolder::roll_back_to(const Checkpoint& target) {
  const Path place = target.folder.parent_path().filename();
  replace_file(files_, root_ / kRollbackName, (place / target.folder.filename()).string());

  // A checkpoint in set-aside/ has another history than those that are here now.
  const bool is_undo = place == kSetAsideName;
  const std::optional<Path> best_before = linked_best();
  for (const int64_t step : steps()) {
    if (step <= target.step() && !is_undo) continue;
    const Path folder = checkpoint_path(step);
    const bool was_best = files_.resolve(folder) == best_before;
    if (files_.exists(root_ / kMetricsName)) {
      const auto metrics = open_parts(files_, root_ / kMetricsName);
      replace_file(files_, folder / kMetricsName,
                   [&](WritableFile& copy) { append_file(*metrics, metrics->size(), copy); });
    }
    const Path moved = set_aside(folder, is_undo ? "a checkpoint" : "a later checkpoint");
    if (was_best) link_best(moved);
  }
  if (is_undo) bring_back(target.folder, target.step());
  if (const auto best = target.manifest.progress().best) bring_back_best(*best);
}

void RunFolder::bring_back(const Path& folder, int64_t step) {
  remove_unfinished();
  move(folder, checkpoint_path(step));
  files_.sync_folder(checkpoints());
}

void RunFolder::bring_back_best(const BestScore& best) {
  const int64_t step = best.step;
  if (files_.exists(checkpoint_path(step) / kManifestName)) return;
  const Path aside = root_ / kSetAsideName;
  for (const std::string& name :
       files_.exists(aside) ? files_.list(aside) : std::vector<std::string>()) {
    if (step_of_name(Path(name).stem()) != step) continue;
    const auto found = peek(aside / name);
    if (!found || found->manifest.progress().best != best) continue;
    bring_back(aside / name, step);
    return;
  }
}

std::optional<Path> RunFolder::pending_rollback() const {
  constexpr uint64_t kMaxPathBytes = 4096;
  if (!files_.is_file(root_ / kRollbackName)) return std::nullopt;
  const Path target = root_ / read_file(files_, root_ / kRollbackName, kMaxPathBytes);
  // A target that has left set-aside/ is the newest checkpoint already.
  return files_.exists(target / kManifestName) ? std::optional(files_.resolve(target))
                                               : std::nullopt;
}

void RunFolder::return_to_agreed() {
  claim_.require();
  std::vector<Path> doubtful;
  const std::vector<int64_t> all = steps();
  for (const int64_t step : std::views::reverse(all)) {
    const auto checkpoint = peek(checkpoint_path(step));
    if (checkpoint && checkpoint->manifest.run.agreed) {
      for (const Path& folder : doubtful) {
        set_aside(folder, "a checkpoint that only one rank vouched for");
      }
      return;
    }
    doubtful.push_back(checkpoint_path(step));
  }
}

Path RunFolder::set_aside(const Path& path, const std::string& what) {
  const Path aside = root_ / kSetAsideName;
  make_lasting_folders(files_, aside);
  Path target = aside / path.filename();
  for (int copy = 2; files_.exists(target); ++copy) {
    target = aside / cat(path.filename(), ".", copy);
  }
  move(path, target);
  files_.sync_folder(aside);
  log::warn("moved ", what, " to ", target);
  return target;
}

}  // namespace cairn
