#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <thread>

#include "cairn/core/error.h"
#include "cairn/core/file_descriptor.h"
#include "cairn/core/file_system.h"

namespace cairn {
namespace {

[[noreturn]] void fail_to(const char* action, const Path& path, int error_number = errno) {
  fail("cannot ", action, " ", path, ": ", system_message(error_number));
}

/// For an operation that some mounts lack. They say so in many ways: gcsfuse refuses to rename a
/// folder with EMFILE.
[[noreturn]] void fail_or_lack(const char* action, const Path& path) {
  const int number = errno;
  for (const int lack : {ENOSYS, EOPNOTSUPP, EPERM, EINVAL, EXDEV, EMFILE, EBADF}) {
    if (number != lack) continue;
    throw UnsupportedError(cat("cannot ", action, " ", path, ": ", system_message(number)));
  }
  fail_to(action, path, number);
}

FileDescriptor open_descriptor(const char* action, const Path& path, int flags) {
  FileDescriptor file(::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!file.is_open()) fail_to(action, path);
  return file;
}

class PosixReadableFile final : public ReadableFile {
 public:
  // O_NONBLOCK, so that opening a named pipe does not hang before it can be refused.
  explicit PosixReadableFile(const Path& path)
      : path_(path), file_(open_descriptor("read", path, O_RDONLY | O_NONBLOCK)) {
    struct stat status{};
    if (::fstat(file_.number(), &status) != 0) fail_to("read", path);
    if (!S_ISREG(status.st_mode)) fail("cannot read ", path, ": it is not a regular file");
    size_ = static_cast<uint64_t>(status.st_size);
  }

  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<char> into) const override {
    constexpr int kTries = 3;
    for (int failures = 0; !into.empty();) {
      const ssize_t got =
          ::pread(file_.number(), into.data(), into.size(), static_cast<off_t>(offset));
      if (got < 0 && errno == EINTR) continue;
      // What a bad sector gives, and a file system that keeps checksums of its own.
      if (got < 0 && (errno == EIO || errno == EBADMSG || errno == EUCLEAN)) {
        if (++failures == kTries) {
          throw DamageError(cat("cannot read ", path_, ": ", system_message(errno)));
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(100 * failures));
        continue;
      }
      if (got < 0) fail_to("read", path_);
      if (got == 0) fail("cannot read ", path_, ": it ends early, at byte ", offset);
      offset += static_cast<uint64_t>(got);
      into = into.subspan(static_cast<size_t>(got));
    }
  }

 private:
  Path path_;
  FileDescriptor file_;
  uint64_t size_ = 0;
};

class PosixWritableFile final : public SharedFile {
 public:
  PosixWritableFile(const Path& path, int flags)
      : path_(path), file_(::open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666)) {
    if (!file_.is_open()) fail_or_lack("write", path);
  }

  void cut_to(uint64_t bytes) {
    if (::ftruncate(file_.number(), static_cast<off_t>(bytes)) != 0) fail_or_lack("write", path_);
  }

  void seek(uint64_t offset) override {
    if (::lseek(file_.number(), static_cast<off_t>(offset), SEEK_SET) < 0) fail_to("write", path_);
  }

  void append(std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t put = ::write(file_.number(), bytes.data(), bytes.size());
      if (put < 0 && errno == EINTR) continue;
      if (put < 0) fail_or_lack("write", path_);
      bytes.remove_prefix(static_cast<size_t>(put));
    }
  }

  void sync() override {
    if (::fsync(file_.number()) != 0) fail_to("sync", path_);
    // Whoever reads the file back then gets what the disk holds, and not the page cache.
    ::posix_fadvise(file_.number(), 0, 0, POSIX_FADV_DONTNEED);
  }

 private:
  Path path_;
  FileDescriptor file_;
};

class PosixFileLock final : public FileLock {
 public:
  explicit PosixFileLock(FileDescriptor file) : file_(std::move(file)) {}

 private:
  FileDescriptor file_;
};

class PosixFileSystem final : public FileSystem {
 public:
  FileInfo info(const Path& path) override {
    if (is_bucket_path(path)) refuse(path, " is in a bucket, which needs standard_file_system()");
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return {};
      fail_to("look at", path);
    }
    if (S_ISDIR(status.st_mode)) return {.kind = FileInfo::Kind::kFolder};
    if (!S_ISREG(status.st_mode)) return {.kind = FileInfo::Kind::kOther};
    const auto nanoseconds = [](const timespec& time) {
      return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 +
                                  static_cast<uint64_t>(time.tv_nsec));
    };
    return {.kind = FileInfo::Kind::kFile,
            .bytes = static_cast<uint64_t>(status.st_size),
            .modified = nanoseconds(status.st_mtim),
            .changed = nanoseconds(status.st_ctim)};
  }

  Path resolve(const Path& path) override {
    std::error_code error;
    Path resolved = std::filesystem::canonical(path, error);
    if (error) fail_to("look at", path, error.value());
    return resolved;
  }

  std::vector<std::string> list(const Path& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) fail_to("list", folder, error.value());
    std::ranges::sort(names);
    return names;
  }

  std::unique_ptr<ReadableFile> open(const Path& path) override {
    return std::make_unique<PosixReadableFile>(path);
  }

  std::unique_ptr<WritableFile> write(const Path& path, uint64_t keep) override {
    auto file =
        std::make_unique<PosixWritableFile>(path, O_CREAT | (keep == 0 ? O_TRUNC : O_APPEND));
    if (keep > 0) file->cut_to(keep);
    return file;
  }

  std::unique_ptr<SharedFile> share(const Path& path) override {
    // FUSE, whose mounts of buckets upload whole files, 9p, and the two kinds of SMB.
    constexpr std::array<uint32_t, 4> kDoubtfulKinds{0x65735546, 0x01021997, 0xff534d42,
                                                     0xfe534d42};
    struct statfs mount{};
    if (::statfs(path.c_str(), &mount) != 0) fail_to("look at", path);
    if (std::ranges::count(kDoubtfulKinds, static_cast<uint32_t>(mount.f_type)) > 0) {
      return FileSystem::share(path);
    }
    return std::make_unique<PosixWritableFile>(path, 0);
  }

  void make_folders(const Path& folder) override {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail_to("create the folder", folder, error.value());
  }

  void make_link(const Path& target, const Path& link) override {
    if (::symlink(target.c_str(), link.c_str()) != 0) fail_or_lack("create the link", link);
  }

  void rename(const Path& from, const Path& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) fail_or_lack("rename", from);
  }

  void remove(const Path& path) override {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    if (error) fail_to("remove", path, error.value());
  }

  void sync_folder(const Path& folder) override {
    const FileDescriptor file = open_descriptor("sync", folder, O_RDONLY | O_DIRECTORY);
    // EINVAL: this kind of file system has no such operation.
    if (::fsync(file.number()) != 0 && errno != EINVAL) fail_to("sync", folder);
  }

  std::unique_ptr<FileLock> try_lock(const Path& path) override {
    FileDescriptor file = open_descriptor("lock", path, O_RDWR | O_CREAT);
    if (::flock(file.number(), LOCK_EX | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK) return nullptr;
      constexpr int kKernelsNotSupported = 524;  // Cray's DVS lets it out.
      if (errno != ENOSYS && errno != ENOLCK && errno != EOPNOTSUPP &&
          errno != kKernelsNotSupported) {
        fail_to("lock", path);
      }
    }
    return std::make_unique<PosixFileLock>(std::move(file));
  }
};

}  // namespace

FileSystem& local_file_system() {
  static PosixFileSystem files;
  return files;
}

}  // namespace cairn
