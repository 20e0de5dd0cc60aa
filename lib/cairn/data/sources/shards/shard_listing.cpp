#include "cairn/data/sources/shards/shard_listing.h"

#include <algorithm>
#include <map>
#include <set>

#include "cairn/core/findings.h"
#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/sections.h"
#include "cairn/data/sources/split_column.h"

namespace cairn {
namespace {

/// Gives the labels of all shards their names, and numbers the names as they come.
class ShardClasses {
 public:
  explicit ShardClasses(const DatasetSource& source) : source_(source) {
    if (source.class_names && source.wants_classes()) {
      declare(given_.emplace(read_named_class_file(source)).names);
    }
  }

  /// Returns the numbers of the classes in each of the shard's labels.
  LabelSets number(const Path& shard, const ShardIndex& index) {
    const ClassFile own{.path = shard, .names = index.summary.class_names, .keypoint_numbers = {}};
    const ClassFile& own_or_beside = own.names.empty() && !given_ ? file_beside(shard, index) : own;
    const ClassFile& file = given_ ? *given_ : own_or_beside;
    if (&file == &own) declare(own.names);
    LabelSets numbers;
    for (const std::string& label : index.labels) {
      std::vector<int64_t>& own_numbers = numbers.emplace_back();
      for (const std::string& part :
           source_.wants_label_lists() ? split(shard, label) : std::vector{label}) {
        const bool is_numeric = parse_integer(part).has_value();
        if (!is_numeric && given_) given_->name_of(part, shard);
        own_numbers.push_back(
            number_of(is_numeric && !file.names.empty() ? file.name_of(part, shard) : part));
      }
    }
    return numbers;
  }

  const ClassList& found() const { return found_; }

  /// Returns the classes that a file has named, in its order, and then the others. Numbers without
  /// names keep their places, so that label 7 is the model's output 7.
  ClassList in_order() const {
    ClassList others;
    int64_t highest = -1;
    bool are_numbers = declared_.empty();
    for (const std::string& name : found_) {
      if (!is_declared_.contains(name)) others.push_back(name);
      const int64_t number = parse_integer(name).value_or(-1);
      are_numbers = are_numbers && number >= 0 && number < kMaxNumberedClasses &&
                    std::to_string(number) == name;
      highest = std::max(highest, number);
    }
    ClassList classes = declared_;
    if (are_numbers) {
      while (std::ssize(classes) <= highest) classes.push_back(std::to_string(classes.size()));
      return classes;
    }
    sort_naturally(others);
    classes.insert(classes.end(), others.begin(), others.end());
    return classes;
  }

 private:
  std::vector<std::string> split(const Path& shard, const std::string& label) const {
    const auto chosen = chosen_label_separator(source_.config);
    std::vector<std::string> parts =
        split_label(label, chosen ? std::string(1, *chosen) : ";|, \t\r\n");
    const auto is_number = [](const std::string& part) { return parse_integer(part).has_value(); };
    // Numbers can be told apart whatever stands between them. A name may have any of those marks.
    if (!chosen && !parse_label_list(label) && !std::ranges::all_of(parts, is_number)) {
      if (label.find_first_of(";|,\n") == std::string::npos) return {label};
      refuse(shard, ": the label ", in_quotes(label),
             " may be one class or several; set data.label_separator");
    }
    if (std::set(parts.begin(), parts.end()).size() < parts.size()) {
      refuse(shard, ": the label ", in_quotes(label),
             " has a class twice; it must list the image's ",
             "classes, and not have a 0 or a 1 for each class");
    }
    return parts;
  }

  void declare(const ClassList& names) {
    if (names == last_declared_) return;
    last_declared_ = names;
    for (std::set<std::string_view> seen; const std::string& name : names) {
      if (!seen.insert(name).second || name.empty() || !is_utf8(name)) {
        refuse(source_.path, ": the class name ", in_quotes(name), " is empty or comes twice; ",
               "set data.class_names to a file with a name for each class");
      }
      if (is_declared_.insert(name).second) declared_.push_back(name);
    }
  }

  const ClassFile& file_beside(const Path& shard, const ShardIndex& index) {
    DatasetSource beside = source_;
    beside.class_names = shard.parent_path() / "classes.txt";
    const auto [file, is_new] = files_.try_emplace(*beside.class_names);
    // Where other labels are chosen over KEY.cls, the names are those of the latter.
    const bool is_of_others = std::ranges::count(index.summary.unused_columns, "cls") > 0;
    if (is_new && source_.wants_classes() && !is_of_others && source_.files.is_file(file->first)) {
      ClassFile named = read_named_class_file(beside);
      const bool went_without = source_.run_classes &&
                                source_.config.data.label_column.value_or("cls") != "cls" &&
                                *source_.run_classes != named.names;
      if (went_without) return file->second;
      file->second = std::move(named);
      log::info("classes: named by ", file->first);
      declare(file->second.names);
    }
    return file->second;
  }

  uint32_t number_of(const std::string& name) {
    const auto [entry, is_new] = numbers_.emplace(name, numbers_.size());
    if (is_new) found_.push_back(name);
    return entry->second;
  }

  const DatasetSource& source_;
  std::optional<ClassFile> given_;
  std::map<Path, ClassFile> files_;
  ClassList declared_;
  ClassList last_declared_;
  std::set<std::string> is_declared_;
  ClassList found_;
  std::map<std::string, uint32_t> numbers_;
};

void report_unused_columns(const DatasetSource& source, const std::set<std::string>& unused) {
  if (!unused.empty() && source.wants_classes() && !source.config.data.label_column) {
    log::info(source.path, ": passing over each sample's ",
              join_some({unused.begin(), unused.end()}));
  }
  for (const std::string& column : unused) {
    if (!is_split_column(column) || source.config.data.split_column == "none" ||
        !source.is_training()) {
      continue;
    }
    doubt(source.is_under_way(), source.path, " has the column ", in_quotes(column),
          ", but Cairn uses every sample of ",
          "a shard; write each split to shards of its own, or set data.split_column to none");
  }
}

}  // namespace

std::string ShardListing::pack(const DatasetSource& source) {
  if (!source.config.data.more_label_columns.empty()) {
    source.config.refuse_key("data.label_column", "must be one name for shards");
  }
  ShardClasses names(source);
  std::vector<std::string> all_paths;
  std::vector<uint64_t> all_sizes;
  std::vector<Block> all_blocks;
  std::vector<IndexedSample> all_samples;
  std::vector<std::string> all_names;
  std::map<std::vector<int64_t>, uint32_t> found_sets;
  std::set<std::string> unused;
  Findings empty;
  for_each_shard_index(
      source, find_shards(source), [&](const ShardPath& shard, const ShardIndex& index) {
        if (index.samples.empty()) empty.add(shard.path);
        for (int64_t first = std::ssize(all_samples); const IndexedBlock& block : index.blocks) {
          all_blocks.push_back({.stored = block.stored,
                                .shard = std::ssize(all_paths),
                                .first = first,
                                .memory = block.memory});
          first += block.samples;
        }
        all_paths.push_back(shard.path);
        all_sizes.push_back(shard.info.bytes);
        std::vector<uint32_t> numbers;
        for (const std::vector<int64_t>& set : names.number(shard.path, index)) {
          numbers.push_back(found_sets.emplace(set, found_sets.size()).first->second);
        }
        for (IndexedSample sample : index.samples) {
          sample.label = numbers.at(sample.label);
          all_samples.push_back(sample);
        }
        all_names.insert(all_names.end(), index.names.begin(), index.names.end());
        unused.insert(index.summary.unused_columns.begin(), index.summary.unused_columns.end());
      });
  if (all_samples.empty()) refuse(source.path, " has no samples");
  empty.warn("these shards have no samples", "remove them, or write them again");
  report_unused_columns(source, unused);

  ClassList all_classes = source.classes.empty() ? names.in_order() : source.classes;
  if (!source.wants_classes()) all_classes = names.found();
  const std::vector<int64_t> class_of = map_classes(names.found(), all_classes, source.path);
  if (all_classes.empty()) refuse(source.path, " has no labels");
  LabelSets all_sets;
  for (int64_t alone = 0; source.wants_label_lists() && alone < std::ssize(all_classes); ++alone) {
    all_sets.push_back({alone});
  }
  std::vector<uint32_t> labels(found_sets.size());
  for (const auto& [found, number] : found_sets) {
    std::vector<int64_t> set = found;
    for (int64_t& member : set) member = class_of[static_cast<size_t>(member)];
    std::ranges::sort(set);
    labels[number] = static_cast<uint32_t>(set.size() == 1 ? set.front() : std::ssize(all_sets));
    if (set.size() != 1) all_sets.push_back(std::move(set));
  }
  for (IndexedSample& sample : all_samples) sample.label = labels[sample.label];
  std::string packed;
  pack_texts(packed, all_paths);
  pack_section(packed, all_sizes);
  pack_texts(packed, all_classes);
  pack_section(packed, all_blocks);
  pack_label_sets(packed, all_sets);
  pack_section(packed, all_samples);
  pack_texts(packed, all_names);
  return packed;
}

ShardListing::ShardListing(std::string_view packed)
    : paths(take_texts(packed)),
      sizes(take_section<std::vector<uint64_t>>(packed)),
      classes(take_texts(packed)),
      blocks(take_section<std::vector<Block>>(packed)),
      sets(take_label_sets(packed)),
      samples(take_section<std::vector<IndexedSample>>(packed)),
      names(take_texts(packed)) {}

}  // namespace cairn
