#pragma once

#include "cairn/data/dataset.h"
#include "cairn/formats/csv.h"

namespace cairn {

/// Finds which columns of a table have the images, the labels, the splits and the groups.
///
/// Rows before the data are a title or a header. The data begins after a header with known names,
/// or else at the first row with the path of an image.
class TableColumns {
 public:
  explicit TableColumns(const DatasetSource& source) : source_(source) {}

  /// Reads the source's table, and calls `use` with each row of data. It refuses a table with none.
  void read(const std::function<void(const CsvRow& row, int64_t line)>& use);

  std::string path_in(const CsvRow& row) const { return cell(row, path_.value()); }
  /// It is empty if the row has none.
  std::string label_in(const CsvRow& row, int64_t line) const;
  /// Returns "train", "val" or "test", or "" if the table has no column for that.
  std::string_view split_in(const CsvRow& row, int64_t line) const;
  bool has_groups() const { return group_.has_value(); }
  std::string group_in(const CsvRow& row) const { return group_ ? cell(row, *group_) : ""; }

  /// Whether each class has a column of zeros and ones. `marked_in` then gives those with a one,
  /// and refuses any other value.
  bool has_flags() const { return !label_; }
  std::vector<std::string> marked_in(const CsvRow& row, int64_t line) const;
  std::vector<std::string> flag_names() const;
  /// For a regression: the names of the columns of targets, if they have any, and a row's values.
  std::vector<std::string> target_names() const;
  std::vector<float> targets_in(const CsvRow& row, int64_t line);
  /// The number of columns in the header, or in the first row.
  size_t width() const { return width_; }

  /// Returns the keys that make a table be read as this one was, as far as its header names
  /// columns.
  Json keys() const;

 private:
  static std::string cell(const CsvRow& row, size_t column) {
    return column < row.size() ? row[column] : "";
  }

  bool is_data(const CsvRow& row, int64_t line);
  /// Returns the column that the key names, or else the one that has a usual name.
  std::optional<size_t> find_column(const CsvRow& header, const char* key,
                                    const std::optional<std::string>& chosen,
                                    const std::vector<std::string>& usual) const;
  std::optional<size_t> find_labels(const CsvRow& header) const;
  bool take_header(CsvRow row, const std::vector<std::string>& names_for_images);
  bool is_file(const std::string& text) const;
  void begin_at(const CsvRow& row, int64_t line, size_t path);
  /// Finds the columns of splits and groups, by the header and the first row of data.
  void take_extras(const CsvRow& row);
  bool take_flags(const CsvRow& row, int64_t line);
  void take_listed_flags();
  std::vector<size_t> target_columns() const { return label_ ? std::vector{*label_} : flags_; }
  [[noreturn]] void refuse_table() const;

  const DatasetSource& source_;
  std::optional<char> delimiter_;  ///< There is none in a list with spaces.
  std::optional<size_t> path_;
  std::optional<size_t> label_;
  std::optional<size_t> split_;
  std::optional<size_t> group_;
  std::vector<size_t> flags_;  ///< With no label, each of these columns is a class.
  CsvRow above_;
  int64_t above_line_ = 0;
  int rows_above_ = 0;
  bool has_header_ = false;
  size_t width_ = 0;
  std::optional<char> decimal_mark_;  ///< That of the targets so far.
};

/// pandas writes a flag as 1, 1.0 or True, depending on the type of its column.
std::optional<bool> parse_flag(const std::string& text);

/// Returns a name in lower case and Unicode's normal form, and without what people put between and
/// after words.
std::string letters_of(const std::string& text);

}  // namespace cairn
