#pragma once

#include "cairn/core/file_system.h"

namespace cairn {

/// What the storage of a run folder can do.
struct StorageAbilities {
  bool renames_folders = true;
  bool has_links = true;
  bool appends = true;
  bool has_locks = true;
  /// Whether a bucket refuses a write to a file that has changed since it was opened.
  bool has_conditional_writes = false;

  /// Whether the lock on the folder tells that its holder is alive. A mounted bucket, which shows
  /// itself by the renames, has locks only within one host.
  bool has_shared_locks() const { return has_locks && renames_folders; }
};

/// Tries each operation in the folder `scratch`, which it creates and removes. It throws if the
/// storage takes no files at all.
StorageAbilities probe_storage(FileSystem& files, const Path& scratch);

}  // namespace cairn
