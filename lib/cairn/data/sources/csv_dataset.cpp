#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/image_finder.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/sections.h"
#include "cairn/data/sources/table_columns.h"
#include "cairn/data/sources/table_layout.h"
#include "cairn/data/sources/targets.h"

namespace cairn {
namespace {

class CsvLister {
 public:
  explicit CsvLister(const DatasetSource& source) : source_(source), columns_(source) {
    if (source.class_names && !source.wants_numbers()) class_file_ = read_named_class_file(source);
    const std::string wanted =
        source.is_training() ? "train" : source.config.data.val_rows.value_or("val");
    columns_.read([&](const CsvRow& row, int64_t line) {
      const std::string_view split = columns_.split_in(row, line);
      if (split.empty() || split == wanted) take(row, line);
    });
    if (rows_.empty()) {
      refuse(source.path, " has no rows for ", wanted,
             " in its split column; set data.split_column to none to use all rows");
    }
    if (source.wants_label_lists()) {
      number_label_sets();
    } else {
      number_classes();
    }
    long_rows_.doubt(source.is_under_way() || source.config.is_set("data.delimiter"),
                     cat(source.path, " has more cells than columns in"),
                     source.wants_numbers()
                         ? "write decimals with a point, or set data.delimiter to pass over them"
                         : "put a name that has the delimiter in quotes, or set data.delimiter to "
                           "pass over them");
  }

  /// The listing is the images' folder, the sets of labels, the groups, the targets, and then a
  /// packed `FileList`.
  std::string pack() {
    std::vector<std::string_view> names;
    names.reserve(rows_.size());
    for (const Row& row : rows_) names.push_back(row.path);
    ImageFinder finder(source_, names, folders_around(source_.path));
    std::string packed;
    pack_section(packed, finder.root().string());
    pack_label_sets(packed, sets_);
    std::vector<std::string> groups;
    for (const Row& row : rows_) {
      if (columns_.has_groups()) groups.push_back(row.group);
    }
    pack_texts(packed, groups);
    pack_texts(packed, targets_.empty() ? ClassList() : columns_.target_names());
    pack_section(packed, targets_);
    packed += FileList::pack_classes(classes_);
    for (bool has_warned = false; const Row& row : rows_) {
      const ImageFinder::Found image = finder.find(row.path);
      if (!image.exists() && !std::exchange(has_warned, true)) {
        const std::string problem =
            cat(source_.path, ":", row.line, ": ", finder.describe_missing(image));
        if (source_.config.data.bad_images != "skip" ||
            image.path.find("://") != std::string::npos) {
          refuse(problem);
        }
        log::warn(problem);
      }
      FileList::pack_file(packed, image.path, ListedFile(image.info),
                          sets_.empty() ? row.label->second : row.set);
    }
    finder.doubt_namesakes();
    return packed;
  }

 private:
  using Labels = std::map<std::string, size_t>;
  struct Row {
    std::string path;
    Labels::const_iterator label;
    int64_t line;
    std::string group;
    size_t set = 0;
  };

  void take(const CsvRow& row, int64_t line) {
    std::string path = columns_.path_in(row);
    const bool has_lists = source_.wants_label_lists();
    std::string label;
    if (source_.wants_numbers()) {
      std::ranges::copy(columns_.targets_in(row, line), std::back_inserter(targets_));
      label = "measured";
    } else if (has_lists && columns_.has_flags()) {
      for (std::string& name : columns_.marked_in(row, line)) {
        classes_of_[path].insert(std::move(name));
      }
    } else {
      label = columns_.label_in(row, line);
    }
    if (path.empty() || (label.empty() && !has_lists)) {
      refuse(source_.path, ":", line, ": this row has no ", path.empty() ? "path" : "label",
             !path.empty() && columns_.has_flags()
                 ? "; if images may have none, set task: multilabel"
                 : "");
    }
    for (size_t column = columns_.width(); column < row.size(); ++column) {
      if (row[column].empty()) continue;
      long_rows_.add("line ", line, " (", in_quotes(row[column]), ")");
      break;
    }
    if (class_file_ && !has_lists) {
      label = class_file_->name_of(label, cat(source_.path, ":", line));
    }
    rows_.push_back({.path = std::move(path),
                     .label = labels_.emplace(label, 0).first,
                     .line = line,
                     .group = columns_.group_in(row)});
  }

  /// Some lists have a 0 or a 1 for each class in one cell, which would pass for the classes 0
  /// and 1.
  void doubt_rows_of_flags(const std::set<std::string>& labels,
                           const std::string& separator) const {
    const size_t length = split_label(*labels.begin(), separator).size();
    const auto is_flags = [&](const std::string& label) {
      const std::vector<std::string> parts = split_label(label, separator);
      return parts.size() == length && std::ranges::all_of(parts, [](const std::string& part) {
               return parse_flag(part).has_value();
             });
    };
    if (length < 2 || !std::ranges::all_of(labels, is_flags)) return;
    doubt(source_.is_under_way(), source_.path, ": a label such as ", in_quotes(*labels.begin()),
          " has a 0 or a 1 for each class; ",
          "list each image's classes in its place, or give each class a column with a name");
  }

  /// Gives each image one row, which has the classes of all of its rows.
  void number_label_sets() {
    const auto names = std::views::keys(labels_);
    const std::set<std::string> labels(names.begin(), names.end());
    const std::string separator(1, find_label_separator(source_, labels).value_or(';'));
    doubt_rows_of_flags(labels, separator);
    std::set<std::string> seen;
    for (const Row& row : rows_) {
      std::set<std::string>& own = classes_of_[row.path];
      for (const std::string& part : split_label(row.label->first, separator)) {
        own.insert(class_file_ ? class_file_->name_of(part, cat(source_.path, ":", row.line))
                               : part);
      }
      seen.insert(own.begin(), own.end());
    }
    classes_.assign(seen.begin(), seen.end());
    sort_naturally(classes_);
    if (class_file_) classes_ = class_file_->names;
    if (columns_.has_flags()) classes_ = columns_.flag_names();
    if (classes_.empty() && source_.classes.empty() && !source_.is_part) {
      refuse(source_.path, " has no labels");
    }

    std::map<std::string_view, int64_t> numbers;
    for (const std::string& name : classes_) numbers.emplace(name, std::ssize(numbers));
    std::map<std::vector<int64_t>, size_t> places;
    std::vector<Row> images;
    for (Row& row : rows_) {
      const auto own = classes_of_.extract(row.path);
      if (own.empty()) continue;
      std::vector<int64_t> set;
      for (const std::string& name : own.mapped()) set.push_back(numbers.at(name));
      row.set = places.emplace(set, sets_.size()).first->second;
      if (row.set == sets_.size()) sets_.push_back(std::move(set));
      images.push_back(std::move(row));
    }
    rows_ = std::move(images);
  }

  void number_classes() {
    if (class_file_) {
      classes_ = class_file_->names;
    } else {
      for (const auto& entry : labels_) classes_.push_back(entry.first);
      sort_naturally(classes_);
    }
    for (size_t i = 0; i < classes_.size(); ++i) labels_[classes_[i]] = i;
  }

  const DatasetSource& source_;
  TableColumns columns_;
  std::optional<ClassFile> class_file_;
  Labels labels_;
  ClassList classes_;
  /// Where the labels are lists: the classes of each path, and their combinations.
  std::map<std::string, std::set<std::string>> classes_of_;
  LabelSets sets_;
  std::vector<Row> rows_;
  std::vector<float> targets_;  ///< Of a regression, row after row.
  Findings long_rows_;
};

}  // namespace

DatasetFormat csv_format() {
  return {.matches =
              [](const DatasetSource& source) {
                const std::string extension = extension_of(source.path.native());
                return (extension == "csv" || extension == "tsv" || extension == "txt") &&
                       source.files.is_file(source.path);
              },
          .open =
              [](const DatasetSource& source, std::string listing) {
                std::string_view rest = listing;
                const Path root = take_section(rest);
                LabelSets sets = take_label_sets(rest);
                std::vector<std::string> groups = take_texts(rest);
                ClassList names = take_texts(rest);
                auto targets = take_section<std::vector<float>>(rest);
                listing.erase(0, listing.size() - rest.size());
                DatasetSource images = source;
                if (!targets.empty()) images.classes.clear();
                auto data = open_file_dataset(images, root, std::move(listing), std::move(sets),
                                              std::move(groups));
                if (targets.empty()) return data;
                names = name_targets(source, targets.size() / static_cast<size_t>(data->size()),
                                     std::move(names));
                return with_targets(std::move(data), std::move(names), std::move(targets));
              },
          .list =
              [](const DatasetSource& source) {
                if (!source.is_part) {
                  refuse_unless_default(source.config, {source.labels_key()}, "a table");
                }
                return CsvLister(source).pack();
              },
          .decide = decide_table_layout};
}

}  // namespace cairn
