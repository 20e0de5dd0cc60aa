#pragma once

#include <functional>
#include <string>

#include "cairn/core/file_system.h"

namespace cairn {

/// The real file system, with a call before each read or change of it. The call may throw.
class WatchedFileSystem final : public FileSystem {
 public:
  using Watch = std::function<void(const std::string& operation, const Path& path)>;

  explicit WatchedFileSystem(Watch watch, FileSystem& real = local_file_system())
      : watch_(std::move(watch)), real_(real) {}

  FileInfo info(const Path& path) override { return real_.info(path); }
  Path resolve(const Path& path) override { return real_.resolve(path); }
  std::vector<std::string> list(const Path& folder) override { return real_.list(folder); }
  std::unique_ptr<ReadableFile> open(const Path& path) override {
    return after("read", path).open(path);
  }
  std::unique_ptr<FileLock> try_lock(const Path& path) override { return real_.try_lock(path); }

  std::unique_ptr<WritableFile> write(const Path& path, uint64_t keep) override {
    return std::make_unique<File>(watch_, path, after("create", path).write(path, keep));
  }
  void make_folders(const Path& folder) override { after("mkdir", folder).make_folders(folder); }
  void make_link(const Path& target, const Path& link) override {
    after("link", link).make_link(target, link);
  }
  void rename(const Path& from, const Path& to) override { after("rename", to).rename(from, to); }
  void remove(const Path& path) override { after("remove", path).remove(path); }
  void sync_folder(const Path& folder) override { after("sync", folder).sync_folder(folder); }

 private:
  class File final : public WritableFile {
   public:
    File(const Watch& watch, Path path, std::unique_ptr<WritableFile> real)
        : watch_(watch), path_(std::move(path)), real_(std::move(real)) {}

    void append(std::string_view bytes) override {
      watch_("append", path_);
      real_->append(bytes);
    }

    void sync() override {
      watch_("sync", path_);
      real_->sync();
    }

   private:
    const Watch& watch_;
    Path path_;
    std::unique_ptr<WritableFile> real_;
  };

  FileSystem& after(const std::string& operation, const Path& path) {
    watch_(operation, path);
    return real_;
  }

  Watch watch_;
  FileSystem& real_;
};

}  // namespace cairn
