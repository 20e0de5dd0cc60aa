#include "cairn/setup/restart_guard.h"

#include <algorithm>
#include <sstream>

namespace cairn {
namespace {

constexpr const char* kSharedFolderAdvice =
    "; where rank 0 can move between nodes, the output must be a folder that all of them see";

/// 0 if there is none, or if this node may not look.
int64_t newest_step_in(FileSystem& files, const Path& output) {
  try {
    const std::vector<int64_t> steps = RunFolder(files, output).steps();
    return steps.empty() ? 0 : steps.back();
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace

RestartGuard::RestartGuard(ProcessGroup& group) : restart_count_(group.env().restart_count) {
  const bool speaks = group.env().launched && group.env().local_rank == 0;
  const auto own = speaks ? find_restart_note() : std::nullopt;
  const Json fields = own ? Json{own->run_folder, own->saved_step, own->job} : Json();
  for (const Json& note : group.gather(fields)) {
    if (note.is_null()) continue;
    notes_.push_back({.run_folder = note[0], .saved_step = note[1], .job = note[2]});
  }
}

std::optional<int64_t> RestartGuard::reached_in(const RunFolder& folder) const {
  std::optional<int64_t> reached;
  for (const RestartNote& note : notes_) {
    if (note.run_folder == folder.root()) reached = std::max(reached.value_or(0), note.saved_step);
  }
  return reached;
}

bool RestartGuard::is_restart(const RunFolder& folder) const {
  return restart_count_ > 0 || reached_in(folder);
}

bool RestartGuard::has_begun(const RunFolder& folder) const {
  // With no notes to say otherwise, the start before is taken to have come as far as the folder.
  return reached_in(folder) || (restart_count_ > 0 && !launcher_keeps_notes());
}

std::string RestartGuard::job_in(const RunFolder& folder) const {
  if (!reached_in(folder)) return "";
  std::string holder = Claim::job_of(folder.claim().read_mark());
  if (!holder.empty() && std::ranges::count(notes_, holder, &RestartNote::job) == 0) {
    refuse("this is a restart, but another job has taken over ", folder.root(),
           ", so this job ends without changing it");
  }
  return holder;
}

void RestartGuard::require_folder(FileSystem& files, const RunFolder& folder) const {
  if (!folder.steps().empty() || folder.pending_rollback()) return;
  const auto reached = reached_in(folder);
  if (reached.value_or(0) > 0) {
    refuse("this is a restart of a run that had saved step ", reached.value_or(0),
           ", but its checkpoints in ", folder.root(), " are gone", kSharedFolderAdvice);
  }
  if (has_begun(folder) && !files.exists(folder.config_path())) {
    refuse("this is a restart, but the run folder ", folder.root(), " is gone",
           kSharedFolderAdvice);
  }
}

void compare_nodes(FileSystem& files, ProcessGroup& group, const Path& output) {
  if (group.env().is_single_node() || is_bucket_path(output)) return;
  const std::vector<int64_t> newest =
      group.gather(group.env().local_rank == 0 ? newest_step_in(files, output) : 0);
  group.on_leader([&] {
    const auto furthest = std::ranges::max_element(newest);
    if (furthest == newest.begin()) return;
    refuse("the node of rank ", furthest - newest.begin(), " has a checkpoint of step ", *furthest,
           " in ", output, ", but rank 0 has ",
           newest.front() == 0 ? "none" : cat("none after step ", newest.front()),
           "; copy that folder to rank 0's node, or remove it", kSharedFolderAdvice);
  });
}

}  // namespace cairn
