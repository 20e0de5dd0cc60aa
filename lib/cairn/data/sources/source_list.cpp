#include <algorithm>
#include <set>

#include "cairn/core/hash.h"
#include "cairn/data/mapped_dataset.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/sections.h"
#include "cairn/data/sources/source_description.h"

namespace cairn {
namespace {

/// The samples of several datasets, one after the other. Classes of the same name are one class.
class JoinedDataset final : public MappedDataset {
 public:
  JoinedDataset(const DatasetSource& source, std::vector<std::unique_ptr<Dataset>> parts)
      : parts_(std::move(parts)) {
    for (const auto& part : parts_) {
      if (!part->blocks().empty()) {
        source.config.refuse_key(source.key(), "lists shards beside other data; ",
                                 "make shards of that too, with `cairn data pack`");
      }
      starts_.push_back(starts_.back() + part->size());
    }
    const ClassList all = joined_classes();
    for (const auto& part : parts_) {
      if (source.wants_numbers() && part->classes() != parts_.front()->classes()) {
        source.config.refuse_key(source.key(),
                                 "lists data with different targets: ", join_some(all));
      }
      class_of_.push_back(map_classes(part->classes(), all, source.path));
    }

    join_fields(source, all);
  }

  int64_t size() const override { return starts_.back(); }

  FieldValue read(int64_t index, const Field& field) const override {
    const auto [part, within] = locate(index);
    const auto renumber = [&own = class_of_[part_of(index)]]<class Number>(Number& label) {
      label = static_cast<Number>(own.at(static_cast<size_t>(label)));
    };
    // A part may have one class for each image where another has several.
    FieldValue found = field.kind == Field::Kind::kClasses ? FieldValue(part->labels(within))
                                                           : part->read(within, field);
    if (auto* one = std::get_if<int64_t>(&found)) renumber(*one);
    if (auto* several = std::get_if<std::vector<int64_t>>(&found)) {
      std::ranges::for_each(*several, renumber);
      std::ranges::sort(*several);
    }
    if (auto* objects = std::get_if<std::vector<Box>>(&found)) {
      std::ranges::for_each(*objects, renumber, &Box::label);
    }
    return found;
  }

  std::string fingerprint() const override {
    Hasher hasher;
    for (const auto& part : parts_) hasher.add(part->fingerprint());
    return hasher.hex();
  }

  bool has_image_stamps() const override {
    return std::ranges::all_of(parts_, &Dataset::has_image_stamps);
  }

 protected:
  SamplePlace locate(int64_t index) const override {
    const size_t part = part_of(index);
    return {.data = parts_.at(part).get(), .index = index - starts_[part]};
  }

 private:
  void join_fields(const DatasetSource& source, const ClassList& all) {
    std::vector<Field> joined;
    for (Field field : parts_.front()->fields()) {
      if (field.kind == Field::Kind::kClass && source.labels == Labels::kNone) continue;
      if (field.kind == Field::Kind::kClass && source.wants_label_lists()) {
        field = Field::labels({});
      }

      if (field.has_classes()) field.classes = all;
      field.class_ids.clear();
      bool is_shared = true;
      for (const auto& part : parts_) {
        const Field* other = part->find_field(field.name);
        is_shared = is_shared && (other != nullptr || field.kind == Field::Kind::kClasses);
        if (other != nullptr && other->side != field.side) field.side.reset();
      }
      if (is_shared) joined.push_back(std::move(field));
    }
    set_fields(std::move(joined));
  }

  /// They are in the order in which they come, but are sorted where each part's single classes are.
  ClassList joined_classes() const {
    ClassList all;
    std::set<std::string_view> seen;
    bool are_sorted = true;
    for (const auto& part : parts_) {
      ClassList sorted = part->classes();
      sort_naturally(sorted);
      are_sorted = are_sorted && sorted == part->classes() &&
                   part->find_field(Field::Kind::kClasses) == nullptr;
      for (const std::string& name : part->classes()) {
        if (seen.insert(name).second) all.push_back(name);
      }
    }
    if (are_sorted) sort_naturally(all);
    return all;
  }

  size_t part_of(int64_t index) const {
    return static_cast<size_t>(std::ranges::upper_bound(starts_, index) - starts_.begin() - 1);
  }

  std::vector<std::unique_ptr<Dataset>> parts_;
  std::vector<int64_t> starts_{0};
  std::vector<std::vector<int64_t>> class_of_;
};

std::vector<DatasetSource> parts_of(const DatasetSource& source) {
  if (source.more_paths.empty()) return {follow_description(source)};
  std::vector<Path> paths{source.path};
  paths.insert(paths.end(), source.more_paths.begin(), source.more_paths.end());
  std::vector<DatasetSource> parts;
  DatasetSource part = source;
  part.more_paths.clear();
  part.is_part = true;
  for (std::set<Path> seen; const Path& path : paths) {
    if (!seen.insert(path).second) source.config.refuse_key(source.key(), "has ", path, " twice");
    part.path = path;
    parts.push_back(part);
  }
  return parts;
}

std::string list_parts(const DatasetSource& source) {
  std::string packed;
  for (const DatasetSource& part : parts_of(source)) {
    std::vector<std::string> paths{part.class_names.value_or(""), part.path};
    paths.insert(paths.end(), part.more_paths.begin(), part.more_paths.end());
    pack_texts(packed, paths);
    const DatasetFormat& format = find_dataset_format(part);
    pack_section(packed, format.listing_of(part));
  }
  return packed;
}

std::unique_ptr<Dataset> open_parts(const DatasetSource& source, const std::string& listing) {
  std::vector<std::unique_ptr<Dataset>> parts;
  for (std::string_view packed = listing; !packed.empty();) {
    const std::vector<std::string> paths = take_texts(packed);
    DatasetSource part = source;
    if (!paths.at(0).empty()) part.class_names = paths.at(0);
    part.path = paths.at(1);
    part.more_paths = {paths.begin() + 2, paths.end()};
    part.is_part = source.is_part || !source.more_paths.empty();
    parts.push_back(find_dataset_format(part).open(part, take_section(packed)));
  }
  if (parts.size() == 1) return std::move(parts.front());
  return std::make_unique<JoinedDataset>(source, std::move(parts));
}

}  // namespace

DatasetFormat source_list_format() {
  return {.matches =
              [](const DatasetSource& source) {
                return !source.more_paths.empty() ||
                       is_source_description(source.files, source.path);
              },
          .open = open_parts,
          .list = list_parts};
}

}  // namespace cairn
