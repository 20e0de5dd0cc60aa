#include "cairn/core/file_system.h"

#include <algorithm>
#include <cctype>

#include "cairn/core/error.h"
#include "cairn/core/host.h"
#include "cairn/core/log.h"

namespace cairn {
namespace {

Path normal_bucket_path(const std::string& text) {
  constexpr std::string_view kScheme = "s3://";
  const Path rest = text.substr(kScheme.size());
  const std::string bucket = rest.empty() ? "" : rest.begin()->string();
  const auto is_allowed = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '.' || c == '_';
  };
  // The text is not repeated, because it may hold a secret.
  if (bucket.empty() || bucket.front() == '.' || !std::ranges::all_of(bucket, is_allowed) ||
      text.find('?') != std::string::npos) {
    refuse("a bucket's path has the form s3://BUCKET/PREFIX, without a password, port or query; ",
           "credentials and AWS_ENDPOINT_URL come from the environment or a profile");
  }
  std::string path(kScheme.substr(0, kScheme.size() - 1));
  for (const Path& part : rest) {
    if (part == "..") refuse(text, " has \"..\" in it, which means nothing in a bucket");
    if (!part.empty() && part != ".") path += "/" + part.string();
  }
  return path;
}

}  // namespace

std::vector<FolderEntry> FileSystem::entries(const Path& folder) {
  std::vector<FolderEntry> found;
  for (const std::string& name : list(folder)) {
    found.push_back({.name = name, .info = info(folder / name)});
  }
  return found;
}

std::vector<std::string> FileSystem::folders_with(const Path& folder, const std::string& file) {
  std::vector<std::string> found;
  for (const auto& [name, entry] : entries(folder)) {
    if (entry.kind == FileInfo::Kind::kFolder && exists(folder / name / file)) {
      found.push_back(name);
    }
  }
  return found;
}

std::unique_ptr<SharedFile> FileSystem::share(const Path& path) {
  throw UnsupportedError(cat("cannot write within ", path, ": its storage takes only whole files"));
}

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

FileReplacement::FileReplacement(FileSystem& files, Path path, std::string_view writer)
    : files_(files),
      path_(std::move(path)),
      // A bucket takes an object whole or not at all.
      partial_(is_bucket_path(path_)
                   ? path_
                   : path_.parent_path() / cat(".partial-", writer, path_.filename())),
      file_(files.write(partial_, 0)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only if logging fails too
FileReplacement::~FileReplacement() {
  try {
    if (file_ && partial_ != path_) files_.remove(partial_);
  } catch (const std::exception& error) {
    log::warn(error.what());
  }
}

void FileReplacement::commit() {
  file_->sync();
  try {
    if (partial_ != path_) files_.rename(partial_, path_);
  } catch (const UnsupportedError&) {
    // Storage without renames is a mounted bucket, whose objects also change all at once.
    copy_file(files_, partial_, path_);
    files_.remove(partial_);
  }
  file_.reset();
  files_.sync_folder(path_.parent_path());
}

void make_lasting_folders(FileSystem& files, const Path& folder) {
  if (folder.empty() || is_bucket_path(folder) || files.is_folder(folder)) return;
  make_lasting_folders(files, folder.parent_path());
  files.make_folders(folder);
  files.sync_folder(folder / "..");
}

void append_file(const ReadableFile& from, uint64_t length, WritableFile& to) {
  for_each_block(from, length, [&to](std::string_view block) { to.append(block); });
}

void copy_file(FileSystem& files, const Path& from, const Path& to) {
  const auto source = files.open(from);
  const auto target = files.write(to, 0);
  append_file(*source, source->size(), *target);
  target->sync();
}

Path absolute_path(const std::string& text) {
  if (is_bucket_path(text)) return normal_bucket_path(text);
  // Only the scheme is repeated, because the rest may hold a password.
  const std::string scheme = text.substr(0, text.find('/'));
  if (scheme.size() > 2 && scheme.ends_with(':') && scheme != text) {
    refuse("a path that begins with ", scheme,
           "/ is a URL, but Cairn reads and writes only folders and ",
           "s3://BUCKET/PREFIX; mount the storage, or write ./", scheme, "/ if you mean a folder");
  }
  Path given = text;
  if (text == "~" || text.starts_with("~/")) given = home_folder() + text.substr(1);
  // ".." stays: after a symbolic link it is not the lexical parent.
  Path path;
  for (const Path& part : std::filesystem::current_path() / given) {
    if (!part.empty() && part != ".") path /= part;
  }
  return path;
}

}  // namespace cairn
