#include "cairn/checkpoint/run_folder.h"

#include <algorithm>
#include <iomanip>
#include <ranges>
#include <thread>

#include "cairn/core/log.h"
#include "cairn/core/stopwatch.h"

namespace cairn {
namespace {

constexpr std::string_view kPartialPrefix = ".partial-";

std::string step_name(int64_t step) {
  return cat("step-", std::setfill('0'), std::setw(8), step);
}

std::optional<int64_t> step_of_name(const std::string& name) {
  const auto step = parse_integer(name.substr(name.find('-') + 1));
  return step && step_name(*step) == name ? step : std::nullopt;
}

}  // namespace

Path RunFolder::checkpoint_path(int64_t step) const {
  return checkpoints() / step_name(step);
}

std::vector<int64_t> RunFolder::steps() const {
  std::vector<int64_t> found;
  if (!files_.is_folder(checkpoints())) return found;
  for (const std::string& name : files_.list(checkpoints())) {
    if (const auto step = step_of_name(name)) found.push_back(*step);
  }
  std::ranges::sort(found);
  return found;
}

std::optional<Checkpoint> RunFolder::newest_intact(const std::string& only_file) const {
  const std::vector<int64_t> all = steps();
  for (const int64_t step : std::views::reverse(all)) {
    try {
      return open_verified_checkpoint(files_, checkpoint_path(step), only_file);
    } catch (const DamageError& damage) {
      log::warn("passing over a damaged checkpoint: ", damage.what());
    }
  }
  if (all.empty()) return std::nullopt;
  refuse(root_, " has ", counted(std::ssize(all), "checkpoint"),
         " and none is intact; restore one from a backup, or start again in another folder");
}

void RunFolder::lock(double patience_s) {
  if (files_.exists(root_) && !files_.is_folder(root_)) {
    refuse("the output ", root_, " is a file; choose a folder with --output");
  }
  make_lasting_folders(files_, checkpoints());
  const Stopwatch waited;
  while (!(lock_ = files_.try_lock(root_ / ".lock"))) {
    if (waited.seconds() >= patience_s) {
      refuse(root_, " is in use by another job; stop it, or choose another --output");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void RunFolder::publish(int64_t step, const std::function<void(const Path&)>& fill) {
  const Path partial = checkpoints() / cat(kPartialPrefix, step_name(step));
  files_.remove(partial);
  files_.make_folders(partial);
  try {
    fill(partial);
    files_.sync_folder(partial);
  } catch (const Error&) {
    try {
      files_.remove(partial);  // The disk may be full.
    } catch (const Error& error) {
      log::warn(error.what());
    }
    throw;
  }
  files_.rename(partial, checkpoint_path(step));
  files_.sync_folder(checkpoints());
}

Checkpoint RunFolder::commit(int64_t step, const StateList& state, const Json& details) {
  Json manifest;
  publish(step, [&](const Path& partial) {
    manifest = write_checkpoint(files_, partial, step, state, details).manifest;
  });
  return {.folder = checkpoint_path(step), .manifest = std::move(manifest)};
}

void RunFolder::adopt(const Checkpoint& checkpoint) {
  publish(checkpoint.step(), [&](const Path& partial) {
    copy_file(files_, checkpoint.folder / kManifestName, partial / kManifestName);
    for (const auto& file : checkpoint.manifest.at("files").items()) {
      const Path name = Path(file.key()).filename();
      copy_file(files_, checkpoint.folder / name, partial / name);
    }
  });
}

void RunFolder::rewind_to(int64_t step) {
  for (const std::string& name : files_.list(checkpoints())) {
    if (name.starts_with(kPartialPrefix)) files_.remove(checkpoints() / name);
  }
  for (const int64_t later : steps()) {
    if (later > step) set_aside(checkpoint_path(later), "a damaged or later checkpoint");
  }
  files_.sync_folder(checkpoints());
}

void RunFolder::set_aside(const Path& path, const std::string& what) {
  const Path aside = root_ / "set-aside";
  make_lasting_folders(files_, aside);
  Path target = aside / path.filename();
  for (int copy = 2; files_.exists(target); ++copy) {
    target = aside / cat(path.filename(), ".", copy);
  }
  files_.rename(path, target);
  files_.sync_folder(aside);
  log::warn("moved ", what, " to ", target);
}

void RunFolder::retain(int64_t keep, std::optional<int64_t> best) {
  link_best(best);
  std::vector<int64_t> old = steps();
  old.resize(static_cast<size_t>(std::max<int64_t>(std::ssize(old) - keep, 0)));
  std::erase(old, best);
  if (old.empty()) return;
  // What was just written may not be what the disk now holds.
  const int64_t intact = newest_intact().value().step();
  for (const int64_t step : old) {
    if (step == intact) continue;
    const Path doomed = checkpoints() / cat(kPartialPrefix, step_name(step));
    files_.rename(checkpoint_path(step), doomed);
    files_.sync_folder(checkpoints());
    files_.remove(doomed);
  }
}

void RunFolder::link_best(std::optional<int64_t> best) {
  const Path link = root_ / "best";
  const Path partial = root_ / cat(kPartialPrefix, "best");
  // A copy that followed links leaves a real folder here, which may be the user's only one.
  if (files_.exists(link) && files_.resolve(link) == files_.resolve(root_) / "best") {
    log::warn(link, " is not a link, so it does not follow the best checkpoint");
    return;
  }
  if (!best || !files_.exists(checkpoint_path(*best))) {
    files_.remove(link);
    return;
  }
  try {
    files_.remove(partial);
    files_.make_link(checkpoint_path(*best).lexically_relative(root_), partial);
    files_.rename(partial, link);
  } catch (const Error& error) {
    log::warn(error.what(),
              "; `cairn inspect` names the best checkpoint");  // No links on this disk.
  }
}

CheckpointLocation locate_checkpoint(FileSystem& files, const Path& path) {
  if (!files.exists(path)) refuse(path, " does not exist");
  Path folder = files.resolve(path);
  if (!files.is_folder(folder)) folder = folder.parent_path();
  if (files.is_folder(folder / "checkpoints")) return {.run_folder = folder, .checkpoint = {}};

  const bool named_as_step = step_of_name(folder.filename()).has_value();
  if (named_as_step && folder.parent_path().filename() == "checkpoints") {
    return {.run_folder = folder.parent_path().parent_path(), .checkpoint = folder};
  }
  if (named_as_step || files.exists(folder / kManifestName)) {
    return {.run_folder = {}, .checkpoint = folder};
  }
  if (folder.filename() == "checkpoints") {
    return {.run_folder = folder.parent_path(), .checkpoint = {}};
  }
  refuse(path, " is neither a run folder nor a checkpoint");
}

Checkpoint find_checkpoint(FileSystem& files, const Path& path, const std::string& only_file) {
  const CheckpointLocation location = locate_checkpoint(files, path);
  if (location.checkpoint) return open_verified_checkpoint(files, *location.checkpoint, only_file);
  auto newest = RunFolder(files, location.run_folder.value_or(path)).newest_intact(only_file);
  if (!newest) refuse(path, " has no checkpoint yet");
  return std::move(*newest);
}

}  // namespace cairn
