#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "cairn/core/file_system.h"

namespace cairn {

/// A file that a run appends to as it goes. What the disk does not take stays in memory, with a
/// warning, and is written with the next append. One thread may append while another syncs.
class LogFile {
 public:
  /// Cuts the log to its first `keep` bytes, counted through all of its parts, or throws. In a
  /// bucket or without `can_append`, each `sync` writes the last part whole, so those are kept
  /// small.
  LogFile(FileSystem& files, Path path, uint64_t keep, bool can_append);

  void append(std::string_view bytes);

  /// Makes all that was appended survive a power cut, or throws.
  void sync();

 private:
  std::unique_ptr<WritableFile> open_part(const Path& path, uint64_t keep) const;
  void begin_next_part();
  void flush();

  FileSystem& files_;
  Path path_;
  bool can_append_;
  std::mutex syncing_;  ///< It guards the next two.
  size_t part_ = 0;
  std::unique_ptr<WritableFile> ended_part_;  ///< It has yet to be synced.
  std::mutex mutex_;  ///< It guards the rest. `file_` changes only under both.
  std::unique_ptr<WritableFile> file_;
  Path part_path_;
  uint64_t length_ = 0;  ///< Of the part, without any of `unwritten_`.
  std::string unwritten_;
  bool has_failed_ = false;
};

}  // namespace cairn
