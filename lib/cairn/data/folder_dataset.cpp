#include <algorithm>
#include <set>

#include "cairn/core/hash.h"
#include "cairn/core/log.h"
#include "cairn/data/dataset.h"

namespace cairn {
namespace {

constexpr int kDeepestFolder = 16;

bool is_hidden(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

/// Sorts as timm sorts classes: without regard to case, and "9" before "10".
std::string natural_key(const std::string& name) {
  constexpr const char* kDigits = "0123456789";
  constexpr size_t kLongestName = 255;
  const std::string lower = lowercase(name);
  std::string key;
  for (size_t at = 0; at < lower.size();) {
    const size_t digits = std::min(lower.find_first_of(kDigits, at), lower.size());
    const size_t end = std::min(lower.find_first_not_of(kDigits, digits), lower.size());
    key.append(lower, at, digits - at);
    if (end > digits) {
      key += '\0';
      key.append(kLongestName - std::min(kLongestName, end - digits), '0');
      key.append(lower, digits, end - digits);
    }
    at = end;
  }
  return key;
}

class FolderDataset final : public Dataset {
 public:
  FolderDataset(FileSystem& files, Path root, ClassList classes)
      : files_(files), root_(std::move(root)), classes_(std::move(classes)) {
    const ClassList found = collect_classes();
    if (classes_.empty()) classes_ = found;
    class_of_ = map_classes(found, classes_, root_);
    if (!passed_over_.empty()) {
      log::warn(
          root_, ": passing over ", counted(std::ssize(passed_over_), "entry", "entries"),
          ", since only JPEG and PNG files in class folders count: ", join_some(passed_over_));
    }
    passed_over_ = {};
  }

  int64_t size() const override { return std::ssize(samples_); }
  const ClassList& classes() const override { return classes_; }
  Image image(int64_t index) const override { return read_image(files_, root_ / at(index).path); }
  int64_t label(int64_t index) const override { return class_of_[at(index).folder]; }

  /// Covers every name and length, and the start of up to 512 evenly spread files. Reading all of
  /// a large dataset would take longer than a restart may.
  std::string fingerprint() const override {
    constexpr size_t kFilesRead = 512;
    constexpr uint64_t kBytesRead = 16 << 10;
    const size_t stride = (samples_.size() + kFilesRead - 1) / kFilesRead;
    Hasher hasher;
    for (size_t i = 0; i < samples_.size(); ++i) {
      const Sample& sample = samples_[i];
      hasher.add(sample.path);
      hasher.add_number(static_cast<int64_t>(sample.bytes));
      if (i % stride != 0) continue;
      for_each_block(*files_.open(root_ / sample.path), std::min(sample.bytes, kBytesRead),
                     [&hasher](std::string_view block) { hasher.add(block); });
    }
    return hasher.hex();
  }

 private:
  struct Sample {
    std::string path;  ///< Below the root.
    uint64_t bytes;
    size_t folder;
  };

  const Sample& at(int64_t index) const { return samples_.at(static_cast<size_t>(index)); }

  ClassList collect_classes() {
    std::set<std::pair<std::string, std::string>> ordered;
    for (const std::string& name : files_.list(root_)) {
      if (!is_hidden(name)) ordered.emplace(natural_key(name), name);
    }
    ClassList found;
    for (const auto& [key, name] : ordered) {
      const size_t before = samples_.size();
      if (files_.is_folder(root_ / name)) collect_images(name, found.size(), 1);
      if (samples_.size() == before) {
        passed_over_.push_back(name);
        continue;
      }
      if (!is_utf8(name)) refuse(root_ / name, ": a class's name must be UTF-8; rename the folder");
      found.push_back(name);
    }
    if (found.empty()) {
      refuse(root_, " has no class folders with JPEG or PNG files, as in ", root_ / "cat/1.jpg",
             "; for IDX data, name the file of images and not its folder");
    }
    return found;
  }

  void collect_images(const Path& folder, size_t class_folder, int depth) {
    static const std::set<std::string> kEndings{".jpg", ".jpeg", ".jpe", ".jfif", ".png"};
    if (depth > kDeepestFolder) {
      refuse(root_ / folder, " is more than ", kDeepestFolder, " folders deep; does a link loop?");
    }
    for (const std::string& name : files_.list(root_ / folder)) {
      if (is_hidden(name)) continue;
      const Path path = folder / name;
      const FileInfo info = files_.info(root_ / path);
      if (info.kind == FileInfo::Kind::kFolder) {
        collect_images(path, class_folder, depth + 1);
      } else if (!kEndings.contains(lowercase(path.extension().string()))) {
        passed_over_.push_back(path);
      } else if (info.kind == FileInfo::Kind::kFile) {
        samples_.push_back({.path = path, .bytes = info.bytes, .folder = class_folder});
      } else {
        refuse(root_ / path, " is a broken link, or not a regular file");
      }
    }
  }

  FileSystem& files_;
  Path root_;
  ClassList classes_;
  std::vector<Sample> samples_;
  std::vector<int64_t> class_of_;  ///< By folder.
  std::vector<std::string> passed_over_;
};

}  // namespace

std::unique_ptr<Dataset> open_folder_dataset(FileSystem& files, const Path& root,
                                             ClassList classes) {
  return std::make_unique<FolderDataset>(files, root, std::move(classes));
}

}  // namespace cairn
