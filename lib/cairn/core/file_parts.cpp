#include "cairn/core/file_parts.h"

#include <algorithm>
#include <iomanip>
#include <map>

namespace cairn {
namespace {

class JoinedParts final : public ReadableFile {
 public:
  JoinedParts(FileSystem& files, std::vector<FilePart> parts)
      : files_(files), parts_(std::move(parts)) {
    // The last part may be growing, or be cut by a start.
    if (!parts_.empty()) parts_.back().bytes = open(parts_.back()).size();
    for (const FilePart& part : parts_) size_ += part.bytes;
  }

  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<char> into) const override {
    for (const FilePart& part : parts_) {
      const uint64_t passed = std::min(offset, part.bytes);
      const size_t count = std::min(part.bytes - passed, into.size());
      if (count > 0) open(part).read(passed, into.first(count));
      into = into.subspan(count);
      offset -= passed;
    }
    if (!into.empty()) fail("a read goes past the end of a log");
  }

 private:
  const ReadableFile& open(const FilePart& part) const {
    if (opened_ != &part) file_ = files_.open(part.path);
    opened_ = &part;
    return *file_;
  }

  FileSystem& files_;
  std::vector<FilePart> parts_;
  uint64_t size_ = 0;
  mutable const FilePart* opened_ = nullptr;
  mutable std::unique_ptr<ReadableFile> file_;
};

}  // namespace

Path path_of_part(const Path& file, size_t place) {
  return place == 0 ? file : Path(cat(file, ".", std::setfill('0'), std::setw(5), place + 1));
}

std::vector<FilePart> parts_of(FileSystem& files, const Path& file) {
  std::vector<FilePart> parts;
  if (!is_bucket_path(file) && !files.is_file(file)) return parts;
  std::map<Path, uint64_t> sizes;
  for (const auto& [name, info] : files.entries(file.parent_path())) sizes[name] = info.bytes;
  for (Path path = file; sizes.contains(path.filename()); path = path_of_part(file, parts.size())) {
    parts.push_back({.path = path, .bytes = sizes.at(path.filename())});
  }
  return parts;
}

std::unique_ptr<ReadableFile> open_parts(FileSystem& files, const Path& file) {
  return std::make_unique<JoinedParts>(files, parts_of(files, file));
}

void keep_parts(FileSystem& files, const Path& file, size_t count) {
  for (std::vector<FilePart> parts = parts_of(files, file); parts.size() > count;
       parts.pop_back()) {
    files.remove(parts.back().path);
  }
}

}  // namespace cairn
