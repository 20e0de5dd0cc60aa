#include <algorithm>

#include "cairn/core/hash.h"
#include "cairn/data/dataset.h"
#include "cairn/data/sources/change_watch.h"
#include "cairn/data/sources/formats.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

class FileDataset final : public Dataset {
 public:
  FileDataset(const DatasetSource& source, Path root, std::string listing, LabelSets sets,
              std::vector<std::string> groups)
      : files_(source.files),
        white_(source.config.data.white_level),
        root_(std::move(root)),
        list_(std::move(listing)),
        sets_(std::move(sets)),
        groups_(std::move(groups)) {
    const ClassList& all = source.classes.empty() ? list_.classes() : source.classes;
    class_of_ = map_classes(list_.classes(), all, source.path);
    std::vector fields{Field::image(), sets_.empty() ? Field::label(all) : Field::labels(all)};
    if (!groups_.empty()) fields.push_back({.name = kGroupField, .kind = Field::Kind::kText});
    set_fields(std::move(fields));
  }

  int64_t size() const override { return list_.size(); }

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.kind == Field::Kind::kImage) {
      const std::string bytes = image_file(index);
      return decode_file(sample_origin(index), [&] { return decode_image(bytes, white_); });
    }
    if (field.kind == Field::Kind::kText) return groups_.at(static_cast<size_t>(index));
    if (sets_.empty()) return class_of_[list_.at(index).label];
    std::vector<int64_t> set = sets_[list_.at(index).label];
    for (int64_t& number : set) number = class_of_[static_cast<size_t>(number)];
    std::ranges::sort(set);
    return set;
  }

  std::string sample_name(int64_t index) const override {
    return std::string(list_.at(index).path);
  }

  Excerpt excerpt(int64_t index, const CropRequest& request) const override {
    const std::string bytes = image_file(index);
    return decode_file(sample_origin(index),
                       [&] { return decode_excerpt(bytes, request, white_); });
  }

  std::string sample_origin(int64_t index) const override { return root_ / list_.at(index).path; }
  std::string image_file(int64_t index) const override {
    const FileList::File file = list_.at(index);
    const Path path = root_ / file.path;
    // A bucket has no times to compare, and asking it would cost a request.
    const bool asks = !is_bucket_path(path) || file.bytes == 0;
    FileInfo found = asks ? files_.info(path) : FileInfo{.kind = FileInfo::Kind::kFile};
    if (file.bytes == 0 && found.kind != FileInfo::Kind::kFile) {
      throw BadImage(path, "there is no such file");
    }
    std::string bytes = read_image_file(files_, path);
    found.bytes = bytes.size();
    changes_.check(path, file.bytes, found);
    return bytes;
  }
  uint32_t stored_bytes(int64_t index) const override { return list_.at(index).bytes; }
  uint64_t content_hash(int64_t index) const override { return hash_number(image_file(index)); }
  uint64_t stored_stamp(int64_t index) const override {
    const FileList::File file = list_.at(index);
    return hash_number(sample_origin(index)) + (uint64_t{file.bytes} << 32U | file.times);
  }

  /// Roboflow calls the augmented copies of a photograph NAME.rf.HASH.jpg.
  uint32_t split_key(int64_t index) const override {
    const std::string_view path = list_.at(index).path;
    return static_cast<uint32_t>(hash_number(path.substr(0, path.rfind(".rf."))));
  }

  bool has_image_stamps() const override { return true; }
  std::string image_stamp(int64_t index) const override {
    const Path path = root_ / list_.at(index).path;
    if (is_bucket_path(path)) return cat(path, ' ', stored_stamp(index));
    const FileInfo file = files_.info(path);
    changes_.check(path, list_.at(index).bytes, file);
    return cat(path, ' ', file.bytes, ' ', file.modified, ' ', file.changed, ' ', file.version);
  }

  /// Covers every name and length, and the start of up to 512 evenly spread files. Reading all of
  /// a large dataset would take longer than a restart may.
  std::string fingerprint() const override {
    constexpr int64_t kFilesRead = 512;
    constexpr uint64_t kBytesRead = 16 << 10;
    const int64_t stride = (size() + kFilesRead - 1) / kFilesRead;
    Hasher hasher;
    for_each_watched(size(), /*threads=*/1, [&](int64_t i) {
      const FileList::File file = list_.at(i);
      hasher.add(file.path);
      hasher.add_number(file.bytes);
      // In class folders, the path already has the class.
      const std::string name = label_text(file);
      if (file.path.substr(0, file.path.find('/')) != name) hasher.add(name);
      if (i % stride != 0 || file.bytes == 0) return;
      const Path path = root_ / file.path;
      // The list is rank 0's, but all see the same bucket.
      const uint64_t here = is_bucket_path(path) ? file.bytes : files_.info(path).bytes;
      if (here != file.bytes) hasher.add_number(static_cast<int64_t>(here));
      if (here > 0) hasher.add(read_start(*files_.open(path), kBytesRead));
    });
    return hasher.hex();
  }

 private:
  /// What stands for the file's labels in the fingerprint.
  std::string label_text(const FileList::File& file) const {
    if (sets_.empty()) return list_.classes()[file.label];
    std::vector<std::string> names;
    for (const int64_t number : sets_[file.label]) {
      names.push_back(list_.classes()[static_cast<size_t>(number)]);
    }
    return join(names, "\x1f") + "\x1f";
  }

  FileSystem& files_;
  WhiteLevel white_;
  Path root_;
  FileList list_;
  LabelSets sets_;
  std::vector<std::string> groups_;
  std::vector<int64_t> class_of_;
  ChangeWatch changes_;
};

}  // namespace

std::unique_ptr<Dataset> open_file_dataset(const DatasetSource& source, Path root,
                                           std::string listing, LabelSets label_sets,
                                           std::vector<std::string> groups) {
  return std::make_unique<FileDataset>(source, std::move(root), std::move(listing),
                                       std::move(label_sets), std::move(groups));
}

}  // namespace cairn
