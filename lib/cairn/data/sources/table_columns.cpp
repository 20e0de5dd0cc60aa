#include "cairn/data/sources/table_columns.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "cairn/core/findings.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

/// Returns the column that is called `chosen`, or else that has the earliest of the usual names.
std::optional<size_t> column_named(const CsvRow& row, const std::optional<std::string>& chosen,
                                   const std::vector<std::string>& usual) {
  const auto exact = std::ranges::find(row, chosen);
  if (exact != row.end()) return exact - row.begin();
  for (const std::string& name : chosen ? std::vector{letters_of(*chosen)} : usual) {
    const auto found = std::ranges::find(row, name, letters_of);
    if (found != row.end()) return found - row.begin();
  }
  return std::nullopt;
}

std::optional<size_t> column_of_labels(const CsvRow& row, const DataConfig& data) {
  return column_named(row, data.label_column,
                      {"label", "class", "category", "target", "classname", "labels", "tags"});
}

/// pandas writes a flag as 1, 1.0 or True, depending on the type of its column.
std::optional<bool> parse_flag(const std::string& text) {
  const std::optional<double> number = parse_real(text);
  if (number == 1.0 || text == "True" || text == "TRUE" || text == "true") return true;
  if (number == 0.0 || text == "False" || text == "FALSE" || text == "false") return false;
  return std::nullopt;
}

}  // namespace

std::string letters_of(const std::string& text) {
  constexpr size_t kMaxLength = 1000;
  // It spells accents and wide letters in one way, and drops invisible characters.
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> folded(
      text.size() > kMaxLength
          ? nullptr
          : utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())),
      std::free);
  std::string letters = folded ? reinterpret_cast<const char*>(folded.get()) : text;
  std::erase_if(letters, [](char character) {
    return std::string_view("_-. \t").find(character) != std::string_view::npos;
  });
  return letters;
}

bool TableColumns::is_data(const CsvRow& row, int64_t line) {
  constexpr int kMaxRowsAbove = 10;
  if (path_) return true;
  if (take_header(row,
                  {"path", "filepath", "imagepath", "file", "filename", "fname", "image", "img"})) {
    return false;
  }
  auto path = std::ranges::find_if(row, [this](const std::string& text) { return is_file(text); });
  if (path == row.end()) {
    path = std::ranges::find_if(row, [this](const std::string& text) {
      return rank_of_extension(source_.config.data, text).has_value();
    });
  }
  if (path != row.end()) {
    begin_at(row, line, static_cast<size_t>(path - row.begin()));
    return true;
  }
  // An id stands for the image only where no column has its path.
  if (take_header(above_, {"imagename", "imageid", "imgid", "id", "name"})) return true;
  if (rows_above_++ == kMaxRowsAbove) refuse_table();
  above_ = row;
  above_line_ = line;
  return false;
}

bool TableColumns::take_header(CsvRow row, const std::vector<std::string>& names_for_images) {
  const DataConfig& data = source_.config.data;
  const auto paths = column_named(row, data.image_column, names_for_images);
  if (!paths) return false;
  auto labels = column_of_labels(row, data);
  if (!labels && !data.label_column && data.image_column && row.size() == 2) labels = 1 - *paths;
  if (!labels) return false;
  path_ = paths;
  label_ = labels;
  width_ = row.size();
  above_ = std::move(row);
  warn_of_unused_columns();
  return true;
}

bool TableColumns::is_file(const std::string& text) const {
  return info_if_possible(source_.files, source_.path.parent_path() / text).kind ==
         FileInfo::Kind::kFile;
}

void TableColumns::begin_at(const CsvRow& row, int64_t line, size_t path) {
  const DataConfig& data = source_.config.data;
  label_ = column_of_labels(above_, data);
  if ((data.label_column && !label_) ||
      (data.image_column && column_named(above_, data.image_column, {}) != path)) {
    refuse_table();
  }
  path_ = path;
  width_ = std::max(row.size(), above_.size());
  std::vector<size_t> others;
  for (size_t column = 0; column < row.size(); ++column) {
    if (column != path && !row[column].empty() && !is_file(row[column])) others.push_back(column);
  }
  if (!label_ && others.size() > 1 && rows_above_ > 0 && take_flags(row, line)) return;
  if (!label_ && others.empty() && source_.wants_label_lists() && row.size() == 2)
    label_ = 1 - path;
  if (!label_ && others.size() != 1) {
    refuse(source_.path, ":", line,
           ": cannot tell which column has the label; set data.label_column, or add a header that "
           "names the columns \"path\" and \"label\"");
  }
  if (!label_ && rows_above_ > 0) {
    log::warn(source_.path, ": taking line ", above_line_, " (", join_some(above_),
              ") for a header");
  }
  if (!label_) label_ = others.front();
  if (above_.size() != row.size()) above_ = row;
  warn_of_unused_columns();
}

bool TableColumns::take_flags(const CsvRow& row, int64_t line) {
  std::vector<size_t> named;
  for (size_t column = 0; column < width_; ++column) {
    // pandas numbers the rows in a first column without a name.
    const bool is_filler =
        cell(above_, column).empty() && (column == 0 || cell(row, column).empty());
    if (column != path_ && !is_filler) named.push_back(column);
  }
  const auto is_flag = [&row](size_t column) { return parse_flag(cell(row, column)).has_value(); };
  if (std::ranges::count_if(named, is_flag) < 2) return false;
  flags_ = std::move(named);
  above_.resize(width_);
  marked_in(row, line);
  for (std::set<std::string> names = {""}; const size_t column : flags_) {
    if (names.insert(above_[column]).second) continue;
    refuse(source_.path, ":", above_line_, ": column ", column + 1, " is called ",
           in_quotes(above_[column]), ", but each class needs a name of its own in this line");
  }
  if (rows_above_ > 1) {
    log::warn(source_.path, ": taking line ", above_line_, " (", join_some(above_),
              ") for the names of the classes");
  }
  return true;
}

void TableColumns::warn_of_unused_columns() const {
  if (source_.config.data.label_column) return;
  Findings unused;
  for (size_t column = 0; column < above_.size(); ++column) {
    if (column != path_ && column != label_ && !above_[column].empty()) {
      unused.add(in_quotes(above_[column]));
    }
  }
  unused.warn(cat(source_.path, ": every row is used, with the image in ",
                  in_quotes(cell(above_, path_.value())), " and the label in ",
                  in_quotes(cell(above_, label_.value())), ", passing over"),
              "set data.label_column and data.image_column to choose, or to confirm");
}

std::vector<std::string> TableColumns::flag_names() const {
  std::vector<std::string> names;
  names.reserve(flags_.size());
  for (const size_t column : flags_) names.push_back(above_[column]);
  return names;
}

std::vector<std::string> TableColumns::marked_in(const CsvRow& row, int64_t line) const {
  std::vector<std::string> marked;
  for (const size_t column : flags_) {
    if (column >= row.size() && !source_.wants_label_lists()) break;
    const std::optional<bool> flag = parse_flag(cell(row, column));
    if (!flag) {
      refuse(source_.path, ":", line, ": the column ", in_quotes(above_[column]), " has ",
             in_quotes(cell(row, column)),
             ", but a class needs a 0 or a 1; remove a column that is no class, or set "
             "data.label_column");
    }
    if (flag.value()) marked.push_back(above_[column]);
  }
  return marked;
}

std::string TableColumns::label_in(const CsvRow& row, int64_t line) const {
  if (label_) return cell(row, *label_);
  const std::vector<std::string> marked = marked_in(row, line);
  if (marked.size() > 1) {
    refuse(source_.path, ":", line, ": this row marks ", marked.size(),
           " classes, but a classifier needs one 1 among 0s; set task: multilabel, or "
           "data.label_column");
  }
  return marked.empty() ? "" : marked.front();
}

void TableColumns::refuse_table() const {
  refuse(
      source_.path,
      " has no rows of an image's path and its label; its header must name the columns \"path\" "
      "and \"label\", or as data.image_column and data.label_column do, and data.delimiter can say "
      "what stands between the columns");
}

}  // namespace cairn
