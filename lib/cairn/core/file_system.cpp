#include "cairn/core/file_system.h"

#include "cairn/core/error.h"
#include "cairn/core/host.h"

namespace cairn {

std::string read_file(FileSystem& files, const Path& path, uint64_t limit) {
  const auto file = files.open(path);
  if (file->size() > limit) {
    fail(path, " is ", format_bytes(file->size()), ", over the limit of ", format_bytes(limit));
  }
  return read_start(*file, limit);
}

std::string read_start(const ReadableFile& file, uint64_t most) {
  std::string bytes(std::min(file.size(), most), '\0');
  file.read(0, bytes);
  return bytes;
}

void write_file(FileSystem& files, const Path& path, std::string_view bytes) {
  const auto file = files.write(path, 0);
  file->append(bytes);
  file->sync();
}

void replace_file(FileSystem& files, const Path& path, std::string_view bytes) {
  replace_file(files, path, [bytes](WritableFile& file) { file.append(bytes); });
}

void replace_file(FileSystem& files, const Path& path,
                  const std::function<void(WritableFile&)>& fill) {
  FileReplacement replacement(files, path);
  fill(replacement.file());
  replacement.commit();
}

FileReplacement::FileReplacement(FileSystem& files, Path path)
    : files_(files),
      path_(std::move(path)),
      partial_(path_.parent_path() / cat(".partial-", path_.filename())),
      file_(files.write(partial_, 0)) {}

void FileReplacement::commit() {
  file_->sync();
  files_.rename(partial_, path_);
  files_.sync_folder(path_.parent_path());
}

void make_lasting_folders(FileSystem& files, const Path& folder) {
  if (folder.empty() || files.is_folder(folder)) return;
  make_lasting_folders(files, folder.parent_path());
  files.make_folders(folder);
  files.sync_folder(folder / "..");
}

void copy_file(FileSystem& files, const Path& from, const Path& to) {
  const auto source = files.open(from);
  const auto target = files.write(to, 0);
  for_each_block(*source, source->size(), [&](std::string_view block) { target->append(block); });
  target->sync();
}

Path absolute_path(const std::string& text) {
  Path given = text;
  const auto home = environment_variable("HOME");
  if (home && (text == "~" || text.starts_with("~/"))) given = *home + text.substr(1);
  // ".." stays: after a symbolic link it is not the lexical parent.
  Path path;
  for (const Path& part : std::filesystem::current_path() / given) {
    if (!part.empty() && part != ".") path /= part;
  }
  return path;
}

}  // namespace cairn
