#include "cairn/data/dataset.h"

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_map>

#include "cairn/core/hash.h"
#include "cairn/data/audit/audit.h"
#include "cairn/data/sources/formats.h"

namespace cairn {
namespace {

constexpr std::array<const char*, std::variant_size_v<FieldValue>> kKindWords{
    "an image", "a class", "a list of classes", "boxes", "numbers", "text", "a tensor", "a mask"};

std::deque<DatasetFormat>& dataset_formats() {
  static std::deque all{python_format(),        source_list_format(), shards_format(),
                        mask_folders_format(),  coco_format(),        label_files_format(),
                        hdf5_format(),          csv_format(),         cifar_format(),
                        class_folders_format(), idx_format()};
  return all;
}

}  // namespace

const Field* Dataset::find_field(std::string_view name) const {
  const auto found = std::ranges::find(fields_, name, &Field::name);
  return found == fields_.end() ? nullptr : &*found;
}

const Field* Dataset::find_field(Field::Kind kind) const {
  const auto found = std::ranges::find(fields_, kind, &Field::kind);
  return found == fields_.end() ? nullptr : &*found;
}

FieldValue Dataset::value(int64_t index, std::string_view name) const {
  const Field* field = find_field(name);
  if (field == nullptr) refuse("this dataset has no field named ", in_quotes(name));
  return checked_value(index, *field);
}

FieldValue Dataset::value(int64_t index, Field::Kind kind) const {
  const Field* field = find_field(kind);
  if (field == nullptr) {
    refuse("this dataset has no field that holds ", kKindWords.at(static_cast<size_t>(kind)));
  }
  return checked_value(index, *field);
}

FieldValue Dataset::checked_value(int64_t index, const Field& field) const {
  FieldValue found = read(index, field);
  if (const auto kind = static_cast<size_t>(field.kind); found.index() != kind) {
    refuse("the field ", in_quotes(field.name), " of this dataset must hold ", kKindWords.at(kind),
           ", but its `read` gives ", kKindWords.at(found.index()));
  }
  return found;
}

const ClassList& Dataset::classes() const {
  static const ClassList kNoClasses;
  const auto field = std::ranges::find_if(
      fields_, [](const Field& one) { return one.has_classes() || !one.classes.empty(); });
  return field == fields_.end() ? kNoClasses : field->classes;
}

std::vector<int64_t> Dataset::labels(int64_t index) const {
  const auto field = std::ranges::find_if(fields_, &Field::has_classes);
  if (field == fields_.end()) return {};
  FieldValue found = checked_value(index, *field);
  if (field->kind == Field::Kind::kClass) return {std::get<int64_t>(found)};
  if (field->kind == Field::Kind::kClasses) return std::get<std::vector<int64_t>>(std::move(found));
  if (const Mask* const mask = std::get_if<Mask>(&found)) {
    std::vector<bool> occurs(field->classes.size() + 1);
    for (const int16_t label : mask->classes) {
      occurs.at(static_cast<size_t>(label - Mask::kIgnored)) = true;
    }
    std::vector<int64_t> present;
    for (size_t label = 1; label < occurs.size(); ++label) {
      if (occurs[label]) present.push_back(static_cast<int64_t>(label) - 1);
    }
    return present;
  }
  std::vector<int64_t> of_boxes;
  for (const Box& box : std::get<std::vector<Box>>(found)) of_boxes.push_back(box.label);
  return of_boxes;
}

std::pair<Image, Mask> Dataset::image_and_mask(int64_t index) const {
  std::pair both(image(index), mask(index));
  require_same_size(*this, index, both.first.size(), both.second.size);
  return both;
}

void require_same_size(const Dataset& data, int64_t index, Size image, Size mask) {
  if (image == mask) return;
  throw BadLabels(
      cat(data.sample_origin(index), " has ", image, " pixels, but its mask has ", mask));
}

std::vector<int64_t> some_samples(const Dataset& data, int64_t most) {
  std::vector<int64_t> indices(static_cast<size_t>(std::min(most, data.size())));
  const bool is_spread = data.blocks().empty();
  for (int64_t number = 0; int64_t& index : indices) {
    index = is_spread ? number * data.size() / std::ssize(indices) : number;
    ++number;
  }
  return indices;
}

uint32_t Dataset::split_key(int64_t index) const {
  return static_cast<uint32_t>(hash_number(sample_name(index)));
}

uint64_t Dataset::content_hash(int64_t index) const {
  return hash_of_pixels(image(index));
}

std::vector<int64_t> count_classes(const Dataset& data) {
  std::vector<int64_t> counts(data.classes().size());
  const auto count = [&counts](int64_t label) {
    if (label >= 0 && label < std::ssize(counts)) ++counts[static_cast<size_t>(label)];
  };
  for (int64_t index = 0; index < data.size(); ++index) {
    if (data.find_field(Field::Kind::kBoxes) == nullptr) {
      std::ranges::for_each(data.labels(index), count);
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
          .labels = labels,
          .more_paths = {more.begin(), more.end()},
          .class_names = data.class_names};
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
