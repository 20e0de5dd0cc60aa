#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cairn/core/text_file.h"
#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/image_finder.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/sections.h"
#include "cairn/data/sources/table_columns.h"

namespace cairn {
namespace {

/// In a list without delimiters, a space comes between the path and the label. Both may have spaces
/// of their own.
CsvRow split_at_space(const DataConfig& data, std::string_view line) {
  size_t end = line.rfind(' ');
  if (end == std::string_view::npos) return {std::string(line)};
  for (size_t word = 0, space = 0; (space = line.find(' ', word)) < end; word = space + 1) {
    if (rank_of_extension(data, line.substr(word, space - word))) end = space;
  }
  return {std::string(trimmed(line.substr(0, end))), std::string(trimmed(line.substr(end)))};
}

class CsvLister {
 public:
  explicit CsvLister(const DatasetSource& source) : source_(source), columns_(source) {
    if (source.class_names) class_file_ = read_named_class_file(source);
    const DataConfig& data = source.config.data;
    if (data.delimiter && data.delimiter->size() != 1) {
      source.config.refuse_key("data.delimiter", "must be one character, such as \";\" or \"\\t\"");
    }
    const CsvDialect dialect{
        .encoding = data_encoding(data.encoding),
        .delimiter = data.delimiter ? std::optional(data.delimiter->front()) : std::nullopt};
    read_csv(source.files, source.path, dialect, [&](const CsvRow& row, int64_t line) {
      const bool is_spaced = row.size() == 1 && (rows_.empty() || is_spaced_);
      if (rows_.empty()) is_spaced_ = is_spaced;
      take(is_spaced ? split_at_space(data, row.front()) : row, line);
    });
    if (rows_.empty()) columns_.refuse_table();
    if (source.wants_label_lists()) {
      number_label_sets();
    } else {
      number_classes();
    }
    long_rows_.warn(cat(source.path, ": passing over the extra cells of"),
                    "put a name that has the delimiter in quotes");
  }

  /// The listing is the images' folder, the sets of labels, and then a packed `FileList`.
  std::string pack() {
    std::vector<std::string_view> names;
    names.reserve(rows_.size());
    for (const Row& row : rows_) names.push_back(row.path);
    ImageFinder finder(source_, names, folders_around(source_.path));
    std::string packed;
    pack_section(packed, finder.root().string());
    pack_label_sets(packed, sets_);
    packed += FileList::pack_classes(classes_);
    for (bool has_warned = false; const Row& row : rows_) {
      const ImageFinder::Found image = finder.find(row.path);
      if (!image.exists() && !std::exchange(has_warned, true)) {
        const std::string problem =
            cat(source_.path, ":", row.line, ": ", finder.describe_missing(image));
        if (source_.config.data.bad_images != "skip") refuse(problem);
        log::warn(problem);
      }
      FileList::pack_file(packed, image.path, image.info.bytes,
                          sets_.empty() ? row.label->second : row.set);
    }
    finder.warn_of_namesakes();
    return packed;
  }

 private:
  using Labels = std::map<std::string, size_t>;
  struct Row {
    std::string path;
    Labels::const_iterator label;
    int64_t line;
    size_t set = 0;
  };

  void take(const CsvRow& row, int64_t line) {
    if (!columns_.is_data(row, line)) return;
    std::string path = columns_.path_in(row);
    const bool has_lists = source_.wants_label_lists();
    std::string label;
    if (has_lists && columns_.has_flags()) {
      for (std::string& name : columns_.marked_in(row, line))
        classes_of_[path].insert(std::move(name));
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
    rows_.push_back(
        {.path = std::move(path), .label = labels_.emplace(label, 0).first, .line = line});
  }

  char choose_separator() const {
    if (const auto chosen = chosen_label_separator(source_.config)) return *chosen;
    for (const char separator : {';', '|', ',', ' '}) {
      const auto example = std::ranges::find_if(labels_, [separator](const auto& entry) {
        return entry.first.find(separator) != std::string::npos && !parse_label_list(entry.first);
      });
      if (example == labels_.end()) continue;
      if (separator == ' ') {
        log::warn(source_.path, ": taking each word of a label such as ", in_quotes(example->first),
                  " for a class; set data.label_separator to choose, or to confirm");
      }
      return separator;
    }
    return ';';
  }

  /// Gives each image one row, which has the classes of all of its rows.
  void number_label_sets() {
    const std::string separator(1, choose_separator());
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
    if (classes_.empty() && source_.classes.empty() && !source_.is_part)
      refuse(source_.path, " has no labels");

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
  bool is_spaced_ = false;
  Labels labels_;
  ClassList classes_;
  /// Where the labels are lists: the classes of each path, and their combinations.
  std::map<std::string, std::set<std::string>> classes_of_;
  LabelSets sets_;
  std::vector<Row> rows_;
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
                listing.erase(0, listing.size() - rest.size());
                return open_file_dataset(source, root, std::move(listing), std::move(sets));
              },
          .list =
              [](const DatasetSource& source) {
                if (!source.is_part) {
                  refuse_unless_default(source.config, {source.labels_key()}, "a table");
                }
                return CsvLister(source).pack();
              }};
}

}  // namespace cairn
