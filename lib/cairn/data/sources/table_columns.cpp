#include "cairn/data/sources/table_columns.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "cairn/core/findings.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/split_column.h"
#include "cairn/data/sources/targets.h"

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

const std::vector<std::string>& names_for_paths() {
  static const std::vector<std::string> kNames{"path",     "filepath", "imagepath", "file",
                                               "filename", "fname",    "image",     "img"};
  return kNames;
}

/// An id stands for the image only where no column has its path.
const std::vector<std::string>& names_for_ids() {
  static const std::vector<std::string> kNames{"imagename", "imageid", "imgid", "id", "name"};
  return kNames;
}

}  // namespace

std::optional<bool> parse_flag(const std::string& text) {
  const std::optional<double> number = parse_real(text);
  if (number == 1.0 || text == "True" || text == "TRUE" || text == "true") return true;
  if (number == 0.0 || text == "False" || text == "FALSE" || text == "false") return false;
  return std::nullopt;
}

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

void TableColumns::read(const std::function<void(const CsvRow&, int64_t)>& use) {
  const DataConfig& data = source_.config.data;
  if (data.delimiter && data.delimiter->size() != 1) {
    source_.config.refuse_key("data.delimiter", R"(must be one character, such as ";" or "\t")");
  }
  const CsvDialect dialect{
      .encoding = data_encoding(data.encoding),
      .delimiter = data.delimiter ? std::optional(data.delimiter->front()) : std::nullopt};
  const auto begin = [this](FoundDelimiter found) {
    delimiter_ = found.chosen;
    if (!found.rival) return;
    doubt(source_.is_under_way(), source_.path, ": its columns could be separated by \"",
          found.chosen, "\" or by \"", *found.rival, "\"; set data.delimiter");
  };
  bool has_data = false;
  bool is_spaced = false;
  read_csv(source_.files, source_.path, dialect, begin, [&](const CsvRow& cells, int64_t line) {
    if (!has_data) is_spaced = cells.size() == 1;
    const CsvRow split =
        is_spaced && cells.size() == 1 ? split_at_space(data, cells.front()) : CsvRow();
    const CsvRow& row = split.empty() ? cells : split;
    if (!is_data(row, line)) return;
    if (!std::exchange(has_data, true)) take_extras(row);
    use(row, line);
  });
  if (!has_data) refuse_table();
  if (is_spaced) delimiter_.reset();
}

bool TableColumns::is_data(const CsvRow& row, int64_t line) {
  constexpr int kMaxRowsAbove = 10;
  const DataConfig& data = source_.config.data;
  if (path_) return true;
  if (take_header(row, names_for_paths())) return false;
  auto path = std::ranges::find_if(row, [this](const std::string& text) { return is_file(text); });
  if (path == row.end()) {
    path = std::ranges::find_if(row, [&data](const std::string& text) {
      return rank_of_extension(data, text).has_value();
    });
  }
  if (path != row.end()) {
    begin_at(row, line, static_cast<size_t>(path - row.begin()));
    return true;
  }
  if (take_header(above_, names_for_ids())) return true;
  const auto images_in = [&](const CsvRow& header) {
    const auto paths = column_named(header, data.image_column, names_for_paths());
    return paths ? paths : column_named(header, data.image_column, names_for_ids());
  };
  if (const auto ids = images_in(above_); ids && !images_in(row) && row.size() == above_.size()) {
    begin_at(row, line, *ids);
    return true;
  }
  if (rows_above_++ == kMaxRowsAbove) refuse_table();
  above_ = row;
  above_line_ = line;
  return false;
}

std::optional<size_t> TableColumns::find_column(const CsvRow& header, const char* key,
                                                const std::optional<std::string>& chosen,
                                                const std::vector<std::string>& usual) const {
  const auto first = column_named(header, chosen, usual);
  for (size_t other = 0; first && !chosen && other < header.size(); ++other) {
    if (other == *first || std::ranges::count(usual, letters_of(header[other])) == 0) continue;
    doubt(source_.is_under_way(), source_.path, ": both ", in_quotes(header[*first]), " and ",
          in_quotes(header[other]), " could be the column that is meant; set ", key);
    break;
  }
  return first;
}

std::optional<size_t> TableColumns::find_labels(const CsvRow& header) const {
  return find_column(header, "data.label_column", source_.config.data.label_column,
                     {"label", "class", "category", "target", "classname", "labels", "tags"});
}

bool TableColumns::take_header(CsvRow row, const std::vector<std::string>& names_for_images) {
  const DataConfig& data = source_.config.data;
  const auto paths = column_named(row, data.image_column, names_for_images);
  if (!paths) return false;
  auto labels = find_labels(row);
  if (!labels && !data.label_column && data.image_column && row.size() == 2) labels = 1 - *paths;
  if (!labels) return false;
  // A row's own id often stands beside that of its image.
  const bool are_paths = &names_for_images == &names_for_paths();
  path_ = are_paths ? find_column(row, "data.image_column", data.image_column, names_for_images)
                    : paths;
  label_ = labels;
  width_ = row.size();
  above_ = std::move(row);
  has_header_ = true;
  take_listed_flags();
  return true;
}

bool TableColumns::is_file(const std::string& text) const {
  return info_if_possible(source_.files, source_.path.parent_path() / text).kind ==
         FileInfo::Kind::kFile;
}

void TableColumns::begin_at(const CsvRow& row, int64_t line, size_t path) {
  const DataConfig& data = source_.config.data;
  label_ = find_labels(above_);
  if ((data.label_column && !label_) ||
      (data.image_column && column_named(above_, data.image_column, {}) != path)) {
    refuse_table();
  }
  path_ = path;
  width_ = std::max(row.size(), above_.size());
  has_header_ = label_ || above_.size() == row.size();
  if (label_) {
    take_listed_flags();
    return;
  }
  if (row.size() > 2) take_extras(row);
  std::vector<size_t> others;
  for (size_t column = 0; column < row.size(); ++column) {
    const bool may_be_missing =
        source_.wants_numbers() && has_header_ && !cell(above_, column).empty();
    if (column != path && column != split_ && column != group_ &&
        (may_be_missing || !row[column].empty()) && !is_file(row[column])) {
      others.push_back(column);
    }
  }
  if (others.size() > 1 && !source_.wants_numbers() && rows_above_ > 0 && take_flags(row, line)) {
    return;
  }
  if (others.empty() && (source_.wants_label_lists() || source_.wants_numbers()) &&
      row.size() == 2) {
    others.push_back(1 - path);
  }
  if (others.size() != 1) {
    refuse(source_.path, ":", line,
           ": cannot tell which column has the label; set data.label_column, or add a header that "
           "names the columns \"path\" and \"label\"");
  }
  label_ = others.front();
}

void TableColumns::take_extras(const CsvRow& row) {
  const DataConfig& data = source_.config.data;
  const auto named = [&](const char* key, const std::optional<std::string>& name) {
    const auto column = has_header_ ? column_named(above_, name, {}) : std::nullopt;
    if (name && !column && source_.is_training()) {
      source_.config.refuse_key(key, "is ", in_quotes(*name), ", but ", source_.path,
                                " has no such column");
    }
    return column;
  };
  group_ = named("data.group_column", data.group_column);
  if (data.split_column == "none") return;
  split_ = named("data.split_column", data.split_column);
  for (size_t column = 0; !data.split_column && column < row.size(); ++column) {
    const std::string name = has_header_ ? cell(above_, column) : "";
    if (column == path_ || column == label_ || column == group_ ||
        (!is_split_column(name) && split_in_cell(name, row[column]).empty())) {
      continue;
    }
    if (split_) {
      refuse(source_.path, ": the columns ", *split_ + 1, " and ", column + 1,
             " could both give the splits; set data.split_column");
    }
    split_ = column;
  }
}

bool TableColumns::take_flags(const CsvRow& row, int64_t line) {
  std::vector<size_t> named;
  for (size_t column = 0; column < width_; ++column) {
    // pandas numbers the rows in a first column without a name.
    const bool is_filler =
        cell(above_, column).empty() && (column == 0 || cell(row, column).empty());
    if (column != path_ && column != split_ && column != group_ && !is_filler) {
      named.push_back(column);
    }
  }
  const auto is_flag = [&row](size_t column) { return parse_flag(cell(row, column)).has_value(); };
  if (std::ranges::count_if(named, is_flag) < 2) return false;
  flags_ = std::move(named);
  has_header_ = true;
  above_.resize(width_);
  marked_in(row, line);
  for (std::set<std::string> names = {""}; const size_t column : flags_) {
    if (names.insert(above_[column]).second) continue;
    refuse(source_.path, ":", above_line_, ": column ", column + 1, " is called ",
           in_quotes(above_[column]), ", but each class needs a name of its own in this line");
  }
  return true;
}

void TableColumns::take_listed_flags() {
  const std::vector<std::string>& more = source_.config.data.more_label_columns;
  if (more.empty()) return;
  flags_ = {std::exchange(label_, std::nullopt).value()};
  for (const std::string& name : more) {
    const auto column = column_named(above_, name, {});
    if (!column || std::ranges::count(flags_, *column) > 0) {
      source_.config.refuse_key(
          "data.label_column", "has ", in_quotes(name),
          column ? " twice" : cat(", but ", source_.path, " has no such column"));
    }
    flags_.push_back(*column);
  }
}

std::vector<std::string> TableColumns::flag_names() const {
  std::vector<std::string> names;
  names.reserve(flags_.size());
  for (const size_t column : flags_) names.push_back(above_[column]);
  return names;
}

std::vector<std::string> TableColumns::target_names() const {
  if (!label_) return flag_names();
  if (!has_header_ || cell(above_, *label_).empty()) return {};
  return {above_[*label_]};
}

std::vector<float> TableColumns::targets_in(const CsvRow& row, int64_t line) {
  std::vector<float> values;
  for (const size_t column : target_columns()) {
    std::string text = cell(row, column);
    // Spreadsheets put semicolons between the columns where they write decimals with a comma.
    if (const size_t mark = text.find_first_of(".,");
        delimiter_ == ';' && mark != std::string::npos) {
      if (std::exchange(decimal_mark_, text[mark]).value_or(text[mark]) != text[mark]) {
        refuse(source_.path, ":", line, ": ", in_quotes(text.substr(0, 100)),
               " and an earlier target have a point and a comma, ",
               "so one of those may group thousands; write all numbers alike, and without groups");
      }
      text[mark] = '.';
    }
    const std::optional<float> value = parse_target(text);
    if (!value) {
      refuse(source_.path, ":", line, ": the column ",
             has_header_ ? in_quotes(cell(above_, column)) : cat(column + 1), " has ",
             in_quotes(cell(row, column).substr(0, 100)),
             ", but a target is a plain number with a point for decimals, or is empty; correct it, "
             "or set data.label_column");
    }
    values.push_back(*value);
  }
  return values;
}

std::vector<std::string> TableColumns::marked_in(const CsvRow& row, int64_t line) const {
  const Config& config = source_.config;
  std::vector<std::string> marked;
  for (const size_t column : flags_) {
    if (column >= row.size() && !source_.wants_label_lists()) break;
    const std::string text = cell(row, column);
    std::optional<bool> flag = parse_flag(text);
    const bool is_uncertain = parse_real(text) == -1.0;
    if (is_uncertain && config.data.uncertain_label) flag = config.data.uncertain_label == 1;
    if (text.empty() && config.is_set("data.label_column")) flag = false;  // It is not mentioned.
    if (!flag) {
      refuse(source_.path, ":", line, ": the column ", in_quotes(above_[column]), " has ",
             in_quotes(text), ", but a class needs a 0 or a 1; ",
             is_uncertain ? "set data.uncertain_label to what -1 counts as"
                          : "set data.label_column to the list of the columns that are classes, in "
                            "which an empty cell is a 0, or set task: regression for measurements");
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

std::string_view TableColumns::split_in(const CsvRow& row, int64_t line) const {
  if (!split_) return "";
  const std::string name = has_header_ ? cell(above_, *split_) : "";
  const std::string_view split = split_in_cell(name, cell(row, *split_));
  if (split.empty()) {
    refuse(source_.path, ":", line, ": the column ", in_quotes(name), " has ",
           in_quotes(cell(row, *split_)),
           ", which is not train, val or test; correct it, or set data.split_column to another "
           "column or to none");
  }
  return split;
}

Json TableColumns::keys() const {
  constexpr size_t kMaxListed = 1000;  // A config file could not hold many more.
  Json found = Json::object();
  if (delimiter_) found["data.delimiter"] = std::string(1, *delimiter_);
  if (!split_) found["data.split_column"] = "none";
  const auto is_named = [this](size_t column) {
    return has_header_ && !cell(above_, column).empty() &&
           column_named(above_, above_[column], {}) == column;
  };
  if (split_ && is_named(*split_)) found["data.split_column"] = above_[*split_];
  if (!is_named(path_.value()) || (label_ ? !is_named(*label_) : flags_.size() > kMaxListed)) {
    return found;
  }
  found["data.image_column"] = above_[path_.value()];
  found["data.label_column"] = label_ ? Json(above_[*label_]) : Json(flag_names());
  return found;
}

void TableColumns::refuse_table() const {
  refuse(
      source_.path,
      " has no rows of an image's path and its label; its header must name the columns \"path\" "
      "and \"label\", or as data.image_column and data.label_column do, and data.delimiter can say "
      "what stands between the columns");
}

}  // namespace cairn
