#include "cairn/data/dataset.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "cairn/core/hash.h"
#include "cairn/data/audit/audit.h"

namespace cairn {
namespace {

std::deque<DatasetFormat>& dataset_formats() {
  static std::deque all{source_list_format(), shards_format(),        coco_format(),
                        label_files_format(), hdf5_format(),          csv_format(),
                        cifar_format(),       class_folders_format(), idx_format()};
  return all;
}

}  // namespace

std::vector<Box> Dataset::boxes(int64_t /*index*/) const {
  refuse("this dataset has no boxes; its class must override `boxes`");
}

std::vector<float> Dataset::targets(int64_t /*index*/) const {
  refuse("this dataset has no targets; its class must override `targets`");
}

uint32_t Dataset::split_key(int64_t index) const {
  return static_cast<uint32_t>(hash_number(sample_name(index)));
}

uint64_t Dataset::content_hash(int64_t index) const {
  return hash_of_pixels(image(index));
}

std::vector<int64_t> classes_in(const Dataset& data, int64_t index, Labels labels) {
  std::vector<int64_t> found;
  if (labels == Labels::kClass && !data.classes().empty()) {
    found.push_back(data.label(index));
  } else if (labels == Labels::kBoxes) {
    for (const Box& box : data.boxes(index)) found.push_back(box.label);
  } else if (labels == Labels::kClasses) {
    for (int64_t label = 0; const float mark : data.targets(index)) {
      if (mark > 0) found.push_back(label);
      ++label;
    }
  }
  return found;
}

std::vector<int64_t> count_classes(const Dataset& data, Labels labels) {
  std::vector<int64_t> counts(data.classes().size());
  const auto count = [&counts](int64_t label) {
    if (label >= 0 && label < std::ssize(counts)) ++counts[static_cast<size_t>(label)];
  };
  for (int64_t index = 0; index < data.size(); ++index) {
    if (labels != Labels::kBoxes) {
      std::ranges::for_each(classes_in(data, index, labels), count);
      continue;
    }
    for (const Box& box : data.boxes(index)) count(box.is_ignored ? -1 : box.label);
  }
  return counts;
}

DatasetSource configured_source(FileSystem& files, const Config& config, Split split,
                                Labels labels) {
  const DataConfig& data = config.data;
  const bool trains = split == Split::kTraining;
  const std::vector<std::string>& more = trains ? data.more_train : data.more_val;
  return {.files = files,
          .config = config,
          .path = trains ? data.train : data.val.value(),
          .split = split,
          .classes = {},
          .labels = labels == Labels::kClasses ? Labels::kClass : labels,
          .more_paths = {more.begin(), more.end()},
          .class_names = data.class_names,
          .has_label_lists = labels == Labels::kClasses};
}

void register_dataset_format(DatasetFormat format) {
  dataset_formats().push_front(std::move(format));
}

const DatasetFormat& find_dataset_format(const DatasetSource& source) {
  static const DatasetFormat kShards = shards_format();
  static const DatasetFormat kList = source_list_format();
  if (!source.more_paths.empty()) return kShards.matches(source) ? kShards : kList;
  for (const DatasetFormat& format : dataset_formats()) {
    if (format.matches(source)) return format;
  }
  const Path& path = source.path;
  if (is_bucket_path(path)) {
    source.config.refuse_key(source.key(), "is ", path, ", which is not in the bucket");
  }
  std::optional<std::string> near;
  if (source.files.is_folder(path.parent_path())) {
    near = closest(path.filename().string(), source.files.list(path.parent_path()));
  }
  source.config.refuse_key(source.key(), "is ", path, ", which does not exist; ",
                           near ? cat("did you mean ", in_quotes(*near), "?")
                                : "a relative path starts from the working folder");
}

std::unique_ptr<Dataset> open_dataset(const DatasetSource& source) {
  const DatasetFormat& format = find_dataset_format(source);
  return format.open(source, format.listing_of(source));
}

std::vector<int64_t> map_classes(const ClassList& found, const ClassList& classes,
                                 const Path& source) {
  std::unordered_map<std::string_view, int64_t> index_of;
  for (const std::string& name : classes) index_of.emplace(name, std::ssize(index_of));
  std::vector<int64_t> indices;
  ClassList unknown;
  for (const std::string& name : found) {
    const auto entry = index_of.find(name);
    if (entry == index_of.end()) {
      unknown.push_back(in_quotes(name));
    } else {
      indices.push_back(entry->second);
    }
  }
  if (!unknown.empty()) {
    refuse(source, " has classes that the training data lacks: ", join_some(unknown));
  }
  return indices;
}

}  // namespace cairn
