#include "cairn/data/sources/table_columns.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>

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
  const auto is_flag = [&row](size_t column) { return row[column] == "0" || row[column] == "1"; };
  if (!label_ && others.size() > 1 && others.size() + 1 == above_.size() &&
      row.size() == above_.size() && std::ranges::all_of(others, is_flag)) {
    return;
  }
  if (!label_ && others.empty() && source_.has_label_lists && row.size() == 2) label_ = 1 - path;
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
  std::vector<std::string> names = above_;
  names.erase(names.begin() + static_cast<ptrdiff_t>(path_.value()));
  return names;
}

std::vector<std::string> TableColumns::marked_in(const CsvRow& row) const {
  std::vector<std::string> marked;
  for (size_t column = 0; column < std::min(row.size(), above_.size()); ++column) {
    if (column != path_ && row[column] != "0") {
      marked.push_back(row[column] == "1" ? above_[column] : "");
    }
  }
  return marked;
}

std::string TableColumns::label_in(const CsvRow& row, int64_t line) const {
  if (label_) return cell(row, *label_);
  const std::vector<std::string> marked = marked_in(row);
  if (marked.size() > 1) {
    refuse(source_.path, ":", line, ": this row marks ", marked.size(),
           " classes, but a classifier needs one 1 among 0s; set task: multilabel, or "
           "data.label_column");
  }
  return marked.empty() ? "" : marked.front();
}

void TableColumns::refuse_table() const {
  refuse(source_.path,
         " has no rows of an image's path and its label; its header must name the columns \"path\" "
         "and \"label\", or as data.image_column and data.label_column do");
}

}  // namespace cairn
