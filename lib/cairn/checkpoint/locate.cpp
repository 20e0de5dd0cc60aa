// Finds the checkpoint that a user's path stands for.
#include "cairn/checkpoint/run_folder.h"
#include "cairn/core/log.h"

namespace cairn {
namespace {

Path best_by_manifest(FileSystem& files, const RunFolder& run) {
  const auto newest = run.newest_intact(kManifestName);
  const auto best = newest ? newest->manifest.progress().best : std::nullopt;
  if (!best) refuse(run.root(), " has no best checkpoint, as it has no validation score");
  Path folder = run.checkpoint_path(best->step);
  if (files.exists(folder)) return folder;
  if (auto named = best_by_text(files, run.root())) {
    log::warn("the best checkpoint, that of step ", best->step,
              ", is not kept, so `best` stands for ", *named);
    return *named;
  }
  refuse("the best checkpoint, ", folder, ", does not exist");
}

}  // namespace

std::optional<Path> best_by_text(FileSystem& files, const Path& run_folder) {
  constexpr uint64_t kMaxBytes = 256;
  if (!files.is_file(run_folder / kBestName)) return std::nullopt;
  const std::string text = read_start(*files.open(run_folder / kBestName), kMaxBytes);
  const Path named = text.substr(0, text.find('\n'));
  const bool is_in_run =
      named.parent_path() == kCheckpointsName || named.parent_path() == kSetAsideName;
  if (!is_in_run || !step_of_name(named.stem()) || !files.is_folder(run_folder / named)) {
    return std::nullopt;
  }
  return files.resolve(run_folder / named);
}

bool is_best_without_link(FileSystem& files, const Path& path) {
  return path.filename() == kBestName && !files.is_folder(path) &&
         files.is_folder(path.parent_path() / kCheckpointsName);
}

CheckpointLocation locate_checkpoint(FileSystem& files, const Path& path) {
  if (is_best_without_link(files, path)) {
    const RunFolder run(files, files.resolve(path.parent_path()));
    return {.run_folder = run.root(), .checkpoint = best_by_manifest(files, run)};
  }
  if (!files.exists(path)) refuse(path, " does not exist");
  Path folder = files.resolve(path);
  if (!files.is_folder(folder)) folder = folder.parent_path();
  if (files.is_folder(folder / kCheckpointsName)) return {.run_folder = folder, .checkpoint = {}};

  const bool named_as_step = step_of_name(folder.filename()).has_value();
  const Path above = folder.parent_path();
  const bool is_set_aside = above.filename() == kSetAsideName && step_of_name(folder.stem()) &&
                            files.is_folder(above.parent_path() / kCheckpointsName);
  if (is_set_aside || (named_as_step && above.filename() == kCheckpointsName)) {
    return {.run_folder = above.parent_path(), .checkpoint = folder};
  }
  if (named_as_step || files.exists(folder / kManifestName)) {
    return {.run_folder = {}, .checkpoint = folder};
  }
  if (folder.filename() == kCheckpointsName) {
    return {.run_folder = folder.parent_path(), .checkpoint = {}};
  }
  refuse(path, " is neither a run folder nor a checkpoint",
         files.is_file(path) ? "; a file of weights goes into model.weights of a new run" : "");
}

std::optional<Path> run_folder_of(FileSystem& files, const Checkpoint& checkpoint) {
  return locate_checkpoint(files, checkpoint.folder).run_folder;
}

Checkpoint find_checkpoint(FileSystem& files, const Path& path, const std::string& only_file) {
  return find_checkpoint(files, path, [&](const Path& folder) {
    return open_verified_checkpoint(files, folder, only_file);
  });
}

Checkpoint find_checkpoint(FileSystem& files, const Path& path, const Verifier& verify) {
  const CheckpointLocation location = locate_checkpoint(files, path);
  if (location.checkpoint) return verify(*location.checkpoint);
  auto newest = RunFolder(files, location.run_folder.value_or(path)).newest_intact(verify);
  if (!newest) refuse(path, " has no checkpoint yet");
  return std::move(*newest);
}

}  // namespace cairn
