#include "cairn/checkpoint/run_folder.h"

#include <algorithm>
#include <iomanip>
#include <ranges>
#include <thread>

#include "cairn/core/log.h"
#include "cairn/core/stopwatch.h"

namespace cairn {

std::string step_name(int64_t step) {
  return cat("step-", std::setfill('0'), std::setw(8), step);
}

std::optional<int64_t> step_of_name(const std::string& name) {
  const auto step = parse_integer(name.substr(name.find('-') + 1));
  return step && step_name(*step) == name ? step : std::nullopt;
}

Path RunFolder::checkpoint_path(int64_t step) const {
  return checkpoints() / step_name(step);
}

std::vector<int64_t> RunFolder::steps() const {
  std::vector<int64_t> found;
  const bool is_bucket = is_bucket_path(root_);
  if (!is_bucket && !files_.is_folder(checkpoints())) return found;
  const bool all_are_whole = !is_bucket && !files_.exists(checkpoints() / kManifestLastName);
  for (const std::string& name : all_are_whole
                                     ? files_.list(checkpoints())
                                     : files_.folders_with(checkpoints(), kManifestName)) {
    if (const auto step = step_of_name(name)) found.push_back(*step);
  }
  std::ranges::sort(found);
  return found;
}

std::optional<Checkpoint> RunFolder::newest_intact(const std::string& only_file) const {
  return newest_intact(
      [&](const Path& folder) { return open_verified_checkpoint(files_, folder, only_file); });
}

std::optional<Checkpoint> RunFolder::newest_intact(const Verifier& verify) const {
  const std::vector<int64_t> all = steps();
  for (const int64_t step : std::views::reverse(all)) {
    try {
      return verify(checkpoint_path(step));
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
  while (!try_lock()) {
    if (waited.seconds() >= patience_s) {
      refuse(root_, " is in use by another job; stop it, or choose another --output");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  storage_ = probe_storage(files_, checkpoints() / cat(kPartialPrefix, "probe"));
  storage_.has_locks = !files_.try_lock(root_ / kLockName);
  if (!storage_.has_locks && !is_bucket_path(root_)) {
    log::warn(root_, ": this file system has no locks, so a second job would take the run over");
  }
  if (!storage_.has_conditional_writes && is_bucket_path(root_)) {
    log::warn(root_,
              ": this store has no conditional writes, so only the claim keeps a replaced job from "
              "writing there");
  }
  if (!storage_.renames_folders && !files_.exists(checkpoints() / kManifestLastName)) {
    write_file(files_, checkpoints() / kManifestLastName, "");
  }
}

bool RunFolder::try_lock() {
  lock_ = files_.try_lock(root_ / kLockName);
  return lock_ != nullptr;
}

void RunFolder::publish(int64_t step, const std::function<void(const Path&)>& fill) {
  claim_.require();
  const Path target = checkpoint_path(step);
  // Without the lock, this is a survivor, and a silent rank 0 may yet wake up in the same save.
  const Path partial =
      storage_.renames_folders
          ? checkpoints() / cat(kPartialPrefix, lock_ ? "" : "rescued-", step_name(step))
          : target;
  if (storage_.renames_folders) files_.remove(partial);
  if (files_.exists(target)) discard(step);
  files_.make_folders(partial);
  try {
    fill(partial);
    files_.sync_folder(partial);
  } catch (const Error&) {
    if (is_bucket_path(root_)) throw;  // The next attempt clears up, once the bucket answers.
    claim_.require();
    try {
      remove_manifest_first(partial);  // The disk may be full.
    } catch (const Error& error) {
      log::warn(error.what());
    }
    throw;
  }
  if (storage_.renames_folders) files_.rename(partial, target);
  files_.sync_folder(checkpoints());
}

Checkpoint RunFolder::commit(int64_t step, const StateList& state, const RunRecord& run,
                             const SavingRanks& ranks) {
  Checkpoint checkpoint;
  publish(step, [&](const Path& partial) {
    checkpoint =
        write_checkpoint(files_, partial, step, state, run, ranks, [this] { claim_.require(); });
  });
  checkpoint.folder = checkpoint_path(step);
  return checkpoint;
}

void RunFolder::adopt(const Checkpoint& checkpoint, Carriers carriers) {
  publish(checkpoint.step(), [&](const Path& partial) {
    for (const auto& file : checkpoint.manifest.files) {
      const Path name = Path(file.first).filename();
      copy_if_claimed(checkpoint.path_of(name), partial / name, carriers);
    }
    copy_if_claimed(checkpoint.folder / kManifestName, partial / kManifestName, carriers);
  });
}

/// A bucket refuses to sync a file that somebody has written since it was opened, and a job that
/// wrote it before that has taken the claim. So no job overwrites its replacement's file.
void RunFolder::copy_if_claimed(const Path& from, const Path& to, Carriers& carriers) {
  const auto source = files_.open(from);
  const auto target = files_.write(to, 0);
  append_file(*source, source->size(), *target);
  claim_.require();
  target->sync_through(carriers);
}

void RunFolder::remove_manifest_first(const Path& folder) {
  if (!storage_.renames_folders) files_.remove(folder / kManifestName);
  files_.remove(folder);
}

void RunFolder::move(const Path& from, const Path& to) {
  Carriers none;
  if (storage_.renames_folders) {
    files_.rename(from, to);
  } else if (files_.is_folder(from)) {
    files_.make_folders(to);
    std::vector<std::string> names = files_.list(from);
    std::ranges::stable_partition(names,
                                  [](const std::string& name) { return name != kManifestName; });
    for (const std::string& name : names) copy_if_claimed(from / name, to / name, none);
    remove_manifest_first(from);
  } else {
    copy_if_claimed(from, to, none);
    files_.remove(from);
  }
}

void RunFolder::discard(int64_t step) {
  claim_.require();
  Path doomed = checkpoint_path(step);
  if (storage_.renames_folders) {
    doomed.replace_filename(cat(kPartialPrefix, step_name(step)));
    files_.rename(checkpoint_path(step), doomed);
    files_.sync_folder(checkpoints());
  }
  remove_manifest_first(doomed);
}

void RunFolder::remove_unfinished() {
  const std::vector<int64_t> whole = steps();
  for (const std::string& name : files_.list(checkpoints())) {
    const auto step = step_of_name(name);
    if (step ? std::ranges::binary_search(whole, *step) : !name.starts_with(kPartialPrefix)) {
      continue;
    }
    claim_.require();
    try {
      files_.remove(checkpoints() / name);
    } catch (const Error& error) {
      // NFS keeps a folder for as long as another host has one of its files open.
      log::warn(error.what(), "; it stays until the next save");
    }
  }
}

std::optional<Checkpoint> RunFolder::peek(const Path& folder) const {
  try {
    return open_checkpoint(files_, folder);
  } catch (const DamageError&) {
    return std::nullopt;
  }
}

}  // namespace cairn
