#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cairn/core/text_file.h"
#include "cairn/data/multilabel.h"
#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/image_finder.h"
#include "cairn/data/sources/image_listing.h"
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
    if (source.has_label_lists) split_lists();
    long_rows_.warn(cat(source.path, ": passing over the extra cells of"),
                    "put a name that has the delimiter in quotes");
  }

  /// The listing is the images' folder and a zero, and then a packed `FileList`.
  std::string pack() {
    std::vector<std::string_view> names;
    names.reserve(rows_.size());
    for (const Row& row : rows_) names.push_back(row.path);
    ImageFinder finder(source_, names, folders_around(source_.path));
    std::string packed = finder.root().string() + '\0' + FileList::pack_classes(number_classes());
    for (bool has_warned = false; const Row& row : rows_) {
      const ImageFinder::Found image = finder.find(row.path);
      if (!image.exists() && !std::exchange(has_warned, true)) {
        const std::string problem =
            cat(source_.path, ":", row.line, ": ", finder.describe_missing(image));
        if (source_.config.data.bad_images != "skip") refuse(problem);
        log::warn(problem);
      }
      FileList::pack_file(packed, image.path, image.info.bytes, row.label->second);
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
  };

  void take(const CsvRow& row, int64_t line) {
    if (!columns_.is_data(row, line)) return;
    std::string path = columns_.path_in(row);
    const bool has_lists = source_.has_label_lists;
    std::string label = has_lists && columns_.has_flags()
                            ? join(columns_.marked_in(row, line), std::string(1, kLabelEnd))
                            : columns_.label_in(row, line);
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
    if (columns_.has_flags()) return kLabelEnd;
    if (const auto& chosen = source_.config.data.label_separator) {
      if (chosen->size() != 1) {
        source_.config.refuse_key("data.label_separator", "must be one character");
      }
      return chosen->front();
    }
    for (const char separator : {';', '|', ',', ' '}) {
      const auto example = std::ranges::find_if(labels_, [separator](const auto& entry) {
        return entry.first.find(separator) != std::string::npos;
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

  /// Gives each image one row, whose label is the combination of the classes in all of its rows.
  void split_lists() {
    const char separator = choose_separator();
    std::vector<Row> images;
    std::map<std::string, std::set<std::string>> classes_of;
    std::set<std::string> seen;
    for (const Row& row : rows_) {
      if (!classes_of.contains(row.path)) images.push_back(row);
      std::set<std::string>& own = classes_of[row.path];
      std::istringstream parts(row.label->first);
      for (std::string part; std::getline(parts, part, separator);) {
        // pandas writes a list as ['cat', 'dog'].
        const std::string_view marks = row.label->first.starts_with('[') ? "[]'\" " : " ";
        part.erase(part.find_last_not_of(marks) + 1).erase(0, part.find_first_not_of(marks));
        if (part.empty()) continue;
        const bool is_numbered = class_file_ && !columns_.has_flags();
        seen.insert(*own.insert(is_numbered
                                    ? class_file_->name_of(part, cat(source_.path, ":", row.line))
                                    : part)
                         .first);
      }
    }
    singles_.assign(seen.begin(), seen.end());
    sort_naturally(singles_);
    if (class_file_) singles_ = class_file_->names;
    if (columns_.has_flags()) singles_ = columns_.flag_names();
    labels_.clear();
    for (Row& row : images) {
      const std::set<std::string>& own = classes_of.at(row.path);
      row.label =
          labels_.emplace(join({own.begin(), own.end()}, std::string(1, kLabelEnd)) + kLabelEnd, 0)
              .first;
    }
    rows_ = std::move(images);
  }

  ClassList number_classes() {
    if (source_.has_label_lists) {
      ClassList all = singles_;
      for (auto& [combination, number] : labels_) {
        number = all.size();
        all.push_back(combination);
      }
      return all;
    }
    ClassList classes = class_file_ ? class_file_->names : ClassList();
    if (!class_file_) {
      for (const auto& entry : labels_) classes.push_back(entry.first);
      sort_naturally(classes);
    }
    for (size_t i = 0; i < classes.size(); ++i) labels_[classes[i]] = i;
    return classes;
  }

  const DatasetSource& source_;
  TableColumns columns_;
  std::optional<ClassFile> class_file_;
  bool is_spaced_ = false;
  Labels labels_;
  ClassList singles_;  ///< The classes, where the labels are lists of them.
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
                const std::string root = listing.substr(0, listing.find('\0'));
                listing.erase(0, root.size() + 1);
                return open_file_dataset(source, root, std::move(listing));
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
