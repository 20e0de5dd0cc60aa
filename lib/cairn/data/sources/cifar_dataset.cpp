// A record is one label (two in CIFAR-100, of which the second is the fine one), and then 32 x 32
// bytes each of red, green and blue.
#include <map>
#include <set>
#include <sstream>

#include "cairn/core/hash.h"
#include "cairn/core/text_file.h"
#include "cairn/data/dataset.h"
#include "cairn/data/sources/formats.h"

namespace cairn {
namespace {

constexpr int64_t kCifarSide = 32;
constexpr size_t kCifarPlane = kCifarSide * kCifarSide;

bool is_cifar100(const Path& file) {
  return file.filename() == "train.bin" || file.filename() == "test.bin";
}

/// None if the path is not CIFAR's.
std::vector<Path> cifar_files(const DatasetSource& source) {
  if (source.files.is_file(source.path) && source.path.extension() == ".bin") return {source.path};
  if (!source.files.is_folder(source.path)) return {};
  const bool trains = source.split == Split::kTraining;
  std::vector<Path> found;
  for (const std::string& name : source.files.list(source.path)) {
    const bool is_wanted = trains ? name == "train.bin" || name.starts_with("data_batch_")
                                  : name == "test.bin" || name == "test_batch.bin";
    if (is_wanted && name.ends_with(".bin")) found.push_back(source.path / name);
  }
  return found;
}

ClassList cifar_classes(FileSystem& files, const Path& file) {
  const size_t count = is_cifar100(file) ? 100 : 10;
  const Path names =
      file.parent_path() / (is_cifar100(file) ? "fine_label_names.txt" : "batches.meta.txt");
  ClassList classes;
  if (!files.is_file(names)) {
    while (classes.size() < count) classes.push_back(cat(classes.size()));
    return classes;
  }
  std::istringstream lines(read_text_file(files, names, 1U << 20U, kUtf8));
  for (std::string line; std::getline(lines, line);) {
    if (!trimmed(line).empty()) classes.emplace_back(trimmed(line));
  }
  if (classes.size() != count || std::set(classes.begin(), classes.end()).size() != count) {
    refuse(names, " should name ", count, " different classes, one on each line");
  }
  return classes;
}

class CifarDataset final : public Dataset {
 public:
  CifarDataset(const DatasetSource& source, const std::vector<Path>& paths)
      : label_bytes_(is_cifar100(paths.front()) ? 2 : 1) {
    const ClassList found = cifar_classes(source.files, paths.front());
    for (const Path& path : paths) {
      const std::string bytes = read_file(source.files, path, uint64_t{4} << 30U);
      if (bytes.empty() || bytes.size() % record_bytes() != 0) {
        refuse(path, " is cut short or not CIFAR's: its ", bytes.size(),
               " bytes are not records of ", record_bytes());
      }
      for (size_t at = label_bytes_ - 1; at < bytes.size(); at += record_bytes()) {
        if (static_cast<uint8_t>(bytes[at]) < found.size()) continue;
        refuse(path, ": the label of record ", at / record_bytes() + 1, " is not below ",
               found.size());
      }
      files_.emplace(records(), path);
      records_ += bytes;
    }
    const ClassList& all = source.classes.empty() ? found : source.classes;
    class_of_ = map_classes(found, all, source.path);
    set_fields({Field::image(kCifarSide), Field::label(all)});
  }

  int64_t size() const override { return records(); }
  std::string fingerprint() const override { return hash_hex(records_); }

  std::string sample_origin(int64_t index) const override {
    const auto& [first, path] = *std::prev(files_.upper_bound(index));
    return cat(path, "[", index - first, "]");
  }

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.kind == Field::Kind::kClass) {
      return class_of_[static_cast<uint8_t>(records_.at(planes_of(index) - 1))];
    }
    const char* planes = &records_.at(planes_of(index));
    Image image(kCifarSide, kCifarSide);
    for (size_t i = 0; i < image.pixels.size(); ++i) {
      image.pixels[i] =
          static_cast<uint8_t>(planes[i % Image::kChannels * kCifarPlane + i / Image::kChannels]);
    }
    return image;
  }

 private:
  int64_t records() const { return static_cast<int64_t>(records_.size() / record_bytes()); }
  size_t record_bytes() const { return label_bytes_ + Image::kChannels * kCifarPlane; }
  size_t planes_of(int64_t index) const {
    return static_cast<size_t>(index) * record_bytes() + label_bytes_;
  }

  size_t label_bytes_;
  std::string records_;
  std::map<int64_t, Path> files_;  ///< By their first samples.
  std::vector<int64_t> class_of_;
};

}  // namespace

DatasetFormat cifar_format() {
  return {.matches = [](const DatasetSource& source) { return !cifar_files(source).empty(); },
          .open =
              [](const DatasetSource& source, const std::string& /*listing*/) {
                return std::make_unique<CifarDataset>(source, cifar_files(source));
              }};
}

}  // namespace cairn
