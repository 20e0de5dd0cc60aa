#include <algorithm>
#include <array>

#include "cairn/core/hash.h"
#include "cairn/data/dataset.h"
#include "cairn/data/sources/formats.h"
#include "cairn/formats/idx.h"

namespace cairn {
namespace {

Path find_idx_labels(FileSystem& files, const Path& images) {
  std::string name = images.filename();
  const auto replace_last = [&name](std::string_view from, std::string_view to) {
    const size_t at = name.rfind(from);
    if (at != std::string::npos) name.replace(at, from.size(), to);
    return at != std::string::npos;
  };
  if (!replace_last("images", "labels")) {
    refuse(images, ": an IDX file needs \"images\" in its name, so that its labels can be found");
  }
  if (!replace_last("idx3", "idx1")) replace_last("idx4", "idx1");
  const std::string other = name.ends_with(".gz") ? name.substr(0, name.size() - 3) : name + ".gz";
  for (const std::string& candidate : {name, other}) {
    if (files.exists(images.parent_path() / candidate)) return images.parent_path() / candidate;
  }
  refuse(images, " has no labels: ", images.parent_path() / name, " is missing");
}

class IdxDataset final : public Dataset {
 public:
  IdxDataset(FileSystem& files, const Path& path, const ClassList& known, Labels needed)
      : path_(path), images_(read_idx(files, path)) {
    if (images_.shape.size() == 3) images_.shape.push_back(1);
    if (images_.shape.size() != 4 || (channels() != 1 && channels() != 3)) {
      refuse(path, " does not hold images, which are N x height x width, or that x 3 for colour");
    }
    if (images_.shape[1] * images_.shape[2] > Image::kMostPixels) {
      refuse(path, ": its images have more than ", Image::kMostPixels, " pixels each");
    }
    const Field pictures = Field::image(std::min(images_.shape[1], images_.shape[2]));
    if (needed == Labels::kNone) {
      set_fields({pictures});
      labels_.resize(static_cast<size_t>(images_.shape[0]));
      return;
    }
    const Path labels_path = find_idx_labels(files, path);
    IdxArray labels = read_idx(files, labels_path);
    if (labels.shape.size() != 1 || labels.shape[0] != images_.shape[0]) {
      refuse(labels_path, " has ", labels.values.size(), " labels for the ", images_.shape[0],
             " images of ", path);
    }
    labels_ = std::move(labels.values);
    set_fields({pictures, Field::label(name_classes(known, labels_path))});
  }

  int64_t size() const override { return std::ssize(labels_); }

  std::string sample_origin(int64_t index) const override { return cat(path_, "[", index, "]"); }

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.kind == Field::Kind::kClass) {
      return class_of_.at(labels_.at(static_cast<size_t>(index)));
    }
    Image image(images_.shape[2], images_.shape[1]);
    const size_t copies = Image::kChannels / static_cast<size_t>(channels());
    const size_t count = image.pixels.size() / copies;
    const uint8_t* values = &images_.values.at(static_cast<size_t>(index) * count);
    uint8_t* out = image.pixels.data();
    for (size_t i = 0; i < count; ++i) out = std::fill_n(out, copies, values[i]);
    return image;
  }

  std::string fingerprint() const override {
    Hasher hasher;
    for (const int64_t length : images_.shape) hasher.add_number(length);
    for (const auto* bytes : {&images_.values, &labels_}) {
      hasher.add({reinterpret_cast<const char*>(bytes->data()), bytes->size()});
    }
    return hasher.hex();
  }

 private:
  int64_t channels() const { return images_.shape[3]; }

  /// A class is named by its number. Those of the training data run from 0 to its highest label.
  ClassList name_classes(ClassList names, const Path& source) {
    if (names.empty()) {
      const int highest = std::ranges::max(labels_);
      for (int number = 0; number <= highest; ++number) names.push_back(cat(number));
    }
    for (size_t number = 0; number < class_of_.size(); ++number) {
      if (std::ranges::find(labels_, number) == labels_.end()) continue;
      class_of_.at(number) = map_classes({cat(number)}, names, source).front();
    }
    return names;
  }

  Path path_;
  IdxArray images_;
  std::vector<uint8_t> labels_;
  std::array<int64_t, 256> class_of_{};
};

}  // namespace

DatasetFormat idx_format() {
  return {.matches = [](const DatasetSource& source) { return source.files.exists(source.path); },
          .open =
              [](const DatasetSource& source, const std::string& /*listing*/) {
                return std::make_unique<IdxDataset>(source.files, source.path, source.classes,
                                                    source.labels);
              }};
}

}  // namespace cairn
