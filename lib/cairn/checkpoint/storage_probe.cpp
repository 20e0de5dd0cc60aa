#include "cairn/checkpoint/storage_probe.h"

namespace cairn {
namespace {

bool is_supported(const std::function<void()>& operation) {
  try {
    operation();
    return true;
  } catch (const UnsupportedError&) {
    return false;
  }
}

/// Whether a second writer is refused, both for a new file and for one that exists.
bool refuses_late_writes(FileSystem& files, const Path& path) {
  const auto is_refused = [&](const char* text) {
    const auto late = files.write(path, 0);
    write_file(files, path, text);
    try {
      late->append("late");
      late->sync();
      return false;
    } catch (const OutageError&) {
      throw;
    } catch (const Error&) {
      return true;
    }
  };
  return is_refused("first") && is_refused("second");
}

}  // namespace

StorageAbilities probe_storage(FileSystem& files, const Path& scratch) {
  const Path folder = scratch / "folder";
  files.remove(scratch);
  files.make_folders(folder);
  auto file = files.write(folder / "file", 0);
  file->append("a");
  file->sync();

  StorageAbilities abilities;
  abilities.appends = is_supported([&] {
    file->append("b");
    file.reset();
    files.write(folder / "file", 1);
  });
  file.reset();
  abilities.renames_folders = is_supported([&] { files.rename(folder, scratch / "renamed"); });
  abilities.has_links = is_supported([&] { files.make_link("renamed", scratch / "link"); });
  abilities.has_conditional_writes =
      is_bucket_path(scratch) && refuses_late_writes(files, scratch / "contested");
  files.remove(scratch);
  return abilities;
}

}  // namespace cairn
