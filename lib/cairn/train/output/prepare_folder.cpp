#include "cairn/train/output/prepare_folder.h"

#include "cairn/config/migration.h"
#include "cairn/config/print.h"
#include "cairn/core/file_parts.h"
#include "cairn/core/log.h"
#include "cairn/models/model_file.h"

namespace cairn {
namespace {

/// A run that continues in a new folder takes its history along, and then needs the old one no
/// more.
void adopt_run(FileSystem& files, RunFolder& folder, const Checkpoint& checkpoint,
               const std::optional<BestScore>& best) {
  const auto source = run_folder_of(files, checkpoint);
  Path metrics = checkpoint.folder / kMetricsName;  // One that was set aside has its own.
  if (source && !files.exists(metrics)) metrics = *source / kMetricsName;
  keep_parts(files, folder.root() / kMetricsName, 0);
  for (size_t place = 0; const FilePart& part : parts_of(files, metrics)) {
    copy_file(files, part.path, path_of_part(folder.root() / kMetricsName, place++));
  }
  folder.adopt(checkpoint);
  if (!source || !best || best->step == checkpoint.step()) return;
  try {
    folder.adopt(
        open_verified_checkpoint(files, RunFolder(files, *source).checkpoint_path(best->step)));
  } catch (const DamageError& damage) {
    log::warn("the best checkpoint so far cannot come along: ", damage.what());
  }
}

void write_config(FileSystem& files, RunFolder& folder, const Config& config) {
  const Path path = folder.config_path();
  if (files.is_file(path) &&
      read_start(*files.open(path), kStoredConfigHeading.size()) != kStoredConfigHeading) {
    folder.set_aside(path, "a config that Cairn did not write");
  }
  replace_file(files, path, cat(kStoredConfigHeading, config_to_yaml(config)));
}

}  // namespace

void prepare_run_folder(FileSystem& files, const Config& config, const RunSetup& setup,
                        const Progress& progress) {
  RunFolder& folder = *setup.folder;
  folder.claim().take(setup.job);
  files.remove(folder.root() / kRescueName);
  if (setup.kind == StartKind::kRollback) folder.roll_back_to(setup.checkpoint.value());
  if (setup.kind == StartKind::kCopy) {
    adopt_run(files, folder, setup.checkpoint.value(), progress.best());
  }
  folder.rewind_to(progress.step());
  prune_checkpoints(folder, config.checkpoint.keep, progress.best());
  warn_if_best_is_lost(files, folder, progress.best());
  write_config(files, folder, config);
  keep_model_file(files, config, folder.root());
}

void warn_if_best_is_lost(FileSystem& files, const RunFolder& folder,
                          const std::optional<BestScore>& best) {
  if (!best || files.exists(folder.checkpoint_path(best->step) / kManifestName)) return;
  const auto link = folder.linked_best();
  log::warn("the best checkpoint up to here, that of step ", best->step,
            ", is no longer kept; until there is a better score, ",
            link ? cat("`best` points to ", *link) : "there is no `best`");
}

void warn_if_it_fails(const std::function<void()>& write, const char* consequence) {
  try {
    write();
  } catch (const LostClaimError&) {
    throw;
  } catch (const Error& error) {
    log::warn(error.what(), "; ", consequence);
  }
}

void prune_checkpoints(RunFolder& folder, int64_t keep, const std::optional<BestScore>& best) {
  warn_if_it_fails([&] { folder.retain(keep, best ? std::optional(best->step) : std::nullopt); },
                   "old checkpoints stay until the next save");
}

}  // namespace cairn
