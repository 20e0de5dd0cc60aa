#pragma once

#include "cairn/data/dataset.h"
#include "cairn/formats/csv.h"

namespace cairn {

/// Finds which columns of a table have the images and the labels.
///
/// Rows before the data are a title or a header. The data begins after a header with known names,
/// or else at the first row with the path of an image.
class TableColumns {
 public:
  explicit TableColumns(const DatasetSource& source) : source_(source) {}

  /// Takes each row in turn, and returns whether it is one of data.
  bool is_data(const CsvRow& row, int64_t line);

  std::string path_in(const CsvRow& row) const { return cell(row, path_.value()); }
  /// It is empty if the row has none.
  std::string label_in(const CsvRow& row, int64_t line) const;
  /// Whether each class has a column of zeros and ones. `marked_in` then gives those with a one,
  /// and refuses any other value.
  bool has_flags() const { return !label_; }
  std::vector<std::string> marked_in(const CsvRow& row, int64_t line) const;
  std::vector<std::string> flag_names() const;
  /// The number of columns in the header, or in the first row.
  size_t width() const { return width_; }

  [[noreturn]] void refuse_table() const;

 private:
  static std::string cell(const CsvRow& row, size_t column) {
    return column < row.size() ? row[column] : "";
  }

  bool take_header(CsvRow row, const std::vector<std::string>& names_for_images);
  bool is_file(const std::string& text) const;
  void begin_at(const CsvRow& row, int64_t line, size_t path);
  bool take_flags(const CsvRow& row, int64_t line);
  void warn_of_unused_columns() const;

  const DatasetSource& source_;
  std::optional<size_t> path_;
  std::optional<size_t> label_;
  std::vector<size_t> flags_;  ///< With no label, each of these columns is a class.
  CsvRow above_;
  int64_t above_line_ = 0;
  int rows_above_ = 0;
  size_t width_ = 0;
};

/// Returns a name in lower case and Unicode's normal form, and without what people put between and
/// after words.
std::string letters_of(const std::string& text);

}  // namespace cairn
