#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/core/error.h"

namespace cairn {

using Path = std::filesystem::path;

/// A file is missing, differs from what was written, or cannot be got back from its disk. Other
/// errors, such as a denied permission, say nothing against the file.
class DamageError : public Error {
 public:
  explicit DamageError(const std::string& message) : Error(ExitCode::kFailed, message) {}
};

/// The storage has no such operation, as a bucket has no links. Nothing has changed.
class UnsupportedError : public Error {
 public:
  explicit UnsupportedError(const std::string& message) : Error(ExitCode::kFailed, message) {}
};

/// The storage does not answer, or refuses for a reason that may pass. A later attempt may work.
class OutageError : public Error {
 public:
  explicit OutageError(const std::string& message) : Error(ExitCode::kFailed, message) {}
};

/// An open file. Several threads may read it at once.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  virtual uint64_t size() const = 0;
  /// Fills all of `into` with the bytes from `offset` on, or throws.
  virtual void read(uint64_t offset, std::span<char> into) const = 0;
};

class Carrier;
using Carriers = std::vector<Carrier*>;

/// A file that is open for appending. One thread may append while another syncs.
class WritableFile {
 public:
  virtual ~WritableFile() = default;
  /// Appends the bytes without buffering, so other processes see them on return. In a bucket they
  /// see them only after `sync`.
  virtual void append(std::string_view bytes) = 0;
  /// Makes everything that was appended survive a power cut.
  virtual void sync() = 0;
  /// Does what `sync` does. In a bucket, the carriers share the upload of a large file, and one
  /// that fails is taken off the list.
  virtual void sync_through(Carriers& /*carriers*/) { sync(); }
};

/// A file of which several processes may write different pages at once.
class SharedFile : public WritableFile {
 public:
  /// Makes the next `append` write there.
  virtual void seek(uint64_t offset) = 0;
};

/// A lock on a path. It is held until this object is destroyed, or until the process dies.
class FileLock {
 public:
  virtual ~FileLock() = default;
};

struct FileInfo {
  enum class Kind : uint8_t { kMissing, kFile, kFolder, kOther };
  Kind kind = Kind::kMissing;
  uint64_t bytes = 0;
  /// When a file's contents and its attributes last changed, in nanoseconds. The first can be set
  /// back, as `cp -p` does.
  int64_t modified = 0;
  int64_t changed = 0;
  /// A bucket has no such times. This number changes when one of its objects does.
  uint64_t version = 0;
};

struct FolderEntry {
  std::string name;
  FileInfo info;
};

/// All access to users' files goes through here, so that tests can make any operation fail.
/// Errors are thrown as `Error` and name the path. Reading is safe from several threads.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  /// Describes the path, or what it points to if it is a symbolic link. A missing path is no error.
  virtual FileInfo info(const Path& path) = 0;
  /// Returns the absolute path, without links, of something that exists.
  virtual Path resolve(const Path& path) = 0;
  /// Returns the names in a folder, sorted by their bytes.
  virtual std::vector<std::string> list(const Path& folder) = 0;
  /// Returns what `list` does, with the `info` of each. A bucket answers this in few requests.
  virtual std::vector<FolderEntry> entries(const Path& folder);
  /// Returns those of a folder's subfolders that have a file of that name. A bucket answers this in
  /// one request for each thousand files.
  virtual std::vector<std::string> folders_with(const Path& folder, const std::string& file);
  /// Opens a file for reading. The caller owns the result.
  virtual std::unique_ptr<ReadableFile> open(const Path& path) = 0;
  /// Fills all of `into` with the file's bytes from `offset` on. In a bucket that is one request.
  virtual void read_range(const Path& path, uint64_t offset, std::span<char> into) {
    open(path)->read(offset, into);
  }
  /// Cuts a file to its first `keep` bytes and opens it for appending. It creates a missing file.
  /// The caller owns the result.
  virtual std::unique_ptr<WritableFile> write(const Path& path, uint64_t keep) = 0;
  /// Opens a file that exists, to write within it. It throws `UnsupportedError` where writers on
  /// several machines might undo each other's work.
  virtual std::unique_ptr<SharedFile> share(const Path& path);

  /// Creates the folder and those above it, unless they exist.
  virtual void make_folders(const Path& folder) = 0;
  /// Creates a symbolic link called `link`.
  virtual void make_link(const Path& target, const Path& link) = 0;
  /// Renames in one atomic step, replacing a file that is at `to`.
  virtual void rename(const Path& from, const Path& to) = 0;
  /// Removes a file, a link or a whole folder, if it is there.
  virtual void remove(const Path& path) = 0;
  /// Makes the folder's entries survive a power cut.
  virtual void sync_folder(const Path& folder) = 0;
  /// Returns the lock, or null if another process holds it. It does not wait.
  virtual std::unique_ptr<FileLock> try_lock(const Path& path) = 0;

  bool exists(const Path& path) { return info(path).kind != FileInfo::Kind::kMissing; }
  bool is_file(const Path& path) { return info(path).kind == FileInfo::Kind::kFile; }
  bool is_folder(const Path& path) { return info(path).kind == FileInfo::Kind::kFolder; }
};

/// Returns the machine's own file system, which lives as long as the program.
FileSystem& local_file_system();

/// Returns the file system that the program uses: buckets for paths that begin with `s3://`, and
/// the machine's own for all others. It lives as long as the program.
FileSystem& standard_file_system();

inline bool is_bucket_path(const Path& path) {
  return path.native().starts_with("s3://");
}

/// Returns the file's bytes. It throws, without reading, if the file is larger than `limit`.
std::string read_file(FileSystem& files, const Path& path, uint64_t limit);

/// Returns the first `most` bytes, or all of them if there are fewer.
std::string read_start(const ReadableFile& file, uint64_t most);

/// Writes a new file and syncs it.
void write_file(FileSystem& files, const Path& path, std::string_view bytes);

/// New contents for a file, which take its place on `commit`. After a crash, the file has either
/// all of the new contents or the old ones. Without a commit, nothing is left behind.
class FileReplacement {
 public:
  /// Where several processes may replace the file at once, each must give a `writer` of its own,
  /// which keeps their unfinished contents apart.
  FileReplacement(FileSystem& files, Path path, std::string_view writer = "");
  FileReplacement(const FileReplacement&) = delete;
  FileReplacement& operator=(const FileReplacement&) = delete;
  ~FileReplacement();

  WritableFile& file() { return *file_; }
  void commit();

 private:
  FileSystem& files_;
  Path path_;
  Path partial_;
  std::unique_ptr<WritableFile> file_;
};

/// Replaces the contents of a file as `FileReplacement` does, in one call.
void replace_file(FileSystem& files, const Path& path, std::string_view bytes);

/// Replaces the contents of a file with what `fill` appends, as `FileReplacement` does.
void replace_file(FileSystem& files, const Path& path,
                  const std::function<void(WritableFile&)>& fill);

/// Creates the folder and those above it, so that they survive a power cut.
void make_lasting_folders(FileSystem& files, const Path& folder);

/// Appends the first `length` bytes of `from`.
void append_file(const ReadableFile& from, uint64_t length, WritableFile& to);

/// Writes a copy and syncs it.
void copy_file(FileSystem& files, const Path& from, const Path& to);

/// Calls `use(std::string_view)` with the first `length` bytes of the file, a block at a time.
template <class Use>
void for_each_block(const ReadableFile& file, uint64_t length, const Use& use) {
  constexpr uint64_t kBlockBytes = uint64_t{1} << 20U;
  std::string block;
  for (uint64_t offset = 0; offset < length; offset += block.size()) {
    block.resize(length - offset < kBlockBytes ? length - offset : kBlockBytes);
    file.read(offset, block);
    use(std::string_view(block));
  }
}

/// Expands a leading `~`, makes the path absolute, and drops `.` and a trailing slash. It refuses a
/// URL, unless that has the form `s3://BUCKET/KEY`.
Path absolute_path(const std::string& text);

}  // namespace cairn
