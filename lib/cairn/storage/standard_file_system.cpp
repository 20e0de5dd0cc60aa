#include "cairn/storage/buckets.h"

namespace cairn {
namespace {

/// Passes each call to the file system that its path belongs to.
class StandardFileSystem final : public FileSystem {
 public:
  FileInfo info(const Path& path) override { return of(path).info(path); }
  Path resolve(const Path& path) override { return of(path).resolve(path); }
  std::vector<std::string> list(const Path& folder) override { return of(folder).list(folder); }
  std::vector<FolderEntry> entries(const Path& folder) override {
    return of(folder).entries(folder);
  }
  std::vector<std::string> folders_with(const Path& folder, const std::string& file) override {
    return of(folder).folders_with(folder, file);
  }
  std::unique_ptr<ReadableFile> open(const Path& path) override { return of(path).open(path); }
  void read_range(const Path& path, uint64_t offset, std::span<char> into) override {
    of(path).read_range(path, offset, into);
  }
  std::unique_ptr<WritableFile> write(const Path& path, uint64_t keep) override {
    return of(path).write(path, keep);
  }
  std::unique_ptr<SharedFile> share(const Path& path) override { return of(path).share(path); }
  void make_folders(const Path& folder) override { of(folder).make_folders(folder); }
  void make_link(const Path& target, const Path& link) override {
    of(link).make_link(target, link);
  }
  void rename(const Path& from, const Path& to) override {
    of(is_bucket_path(from) ? from : to).rename(from, to);
  }
  void remove(const Path& path) override { of(path).remove(path); }
  void sync_folder(const Path& folder) override { of(folder).sync_folder(folder); }
  std::unique_ptr<FileLock> try_lock(const Path& path) override { return of(path).try_lock(path); }

 private:
  static FileSystem& of(const Path& path) {
    return is_bucket_path(path) ? bucket_file_system() : local_file_system();
  }
};

}  // namespace

FileSystem& standard_file_system() {
  static StandardFileSystem files;
  return files;
}

}  // namespace cairn
