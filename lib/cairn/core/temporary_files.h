#pragma once

#include <atomic>

#include "cairn/core/file_descriptor.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// A file without a name in the temporary folder, for bytes on their way to storage that takes only
/// whole files. It goes with this object or the process. One thread may append while others read.
class Spool final : public ReadableFile {
 public:
  Spool();

  /// After a failure, the spool is as it was.
  void append(std::string_view bytes);
  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<char> into) const override;

 private:
  FileDescriptor file_;
  std::atomic<uint64_t> size_ = 0;
};

/// A new folder in the temporary folder, which is removed with this object.
class TemporaryFolder {
 public:
  /// Returns this user's folders of that prefix which no process holds any more.
  static std::vector<Path> abandoned(const std::string& prefix);

  /// It removes the abandoned folders of that prefix.
  explicit TemporaryFolder(const std::string& prefix);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }
  /// Leaves the folder behind as an abandoned one.
  void leave_behind() { stays_ = true; }

 private:
  Path path_;
  FileDescriptor in_use_;
  bool stays_ = false;
};

}  // namespace cairn
