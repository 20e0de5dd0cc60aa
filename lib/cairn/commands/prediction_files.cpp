#include "cairn/commands/prediction_files.h"

#include <iomanip>

#include "cairn/core/log.h"

namespace cairn {
namespace {

/// In quotes, and with `guard` before what a spreadsheet would take for a formula.
std::string text_cell(const std::string& text, const char* guard = "'") {
  std::string cell =
      cat('"', text.find_first_of("=+-@\t\r") == 0 && !parse_real(text) ? guard : "");
  for (const char character : text) cell.append(character == '"' ? 2 : 1, character);
  return cell + '"';
}

}  // namespace

void PredictionFiles::write(Json& result, const Prediction& prediction) {
  const auto source = result.at("path").get<std::string>();
  if (prediction.picture) {
    const Path path = new_picture_path(source, prediction.picture->suffix);
    replace_file(files_, path, encode_png(prediction.picture->image));
    result["picture"] = path.string();
    if (const auto& mask = prediction.mask) {
      const Path beside = new_picture_path(source, "mask");
      replace_file(files_, beside, encode_png(mask->first, mask->second));
      result["mask"] = beside.string();
    }
  } else if (prediction.row) {
    write_row(source, *prediction.row);
  } else if (output_) {
    refuse("this model's answers are only printed, so -o has no use; --json prints them as data");
  }
}

Path PredictionFiles::new_picture_path(const std::string& source, const std::string& suffix) {
  const Path folder = output_.value_or(absolute_path("predictions"));
  if (files_.is_file(folder)) refuse(folder, " is a file, but -o names a folder for the pictures");
  make_lasting_folders(files_, folder);
  const std::string stem = Path(source).stem();
  std::string name = cat(stem, ".", suffix, ".png");
  for (int copy = 2; !picture_names_.insert(name).second; ++copy) {
    name = cat(stem, "-", copy, ".", suffix, ".png");
  }
  return folder / name;
}

void PredictionFiles::write_row(const std::string& path, const Prediction::Row& row) {
  std::ostringstream text;
  if (!table_) {
    table_name_ = row.table;
    table_path_ = output_.value_or(absolute_path(row.table + ".csv"));
    if (lowercase(table_path_.extension().string()) != ".csv" || files_.is_folder(table_path_)) {
      refuse("-o is ", table_path_, ", but the ", row.table, " go to a file that ends in .csv");
    }
    make_lasting_folders(files_, table_path_.parent_path());
    table_.emplace(files_, table_path_);
    text << (row.label ? "path,class" : "path");
    for (size_t i = 0; i < row.values.size(); ++i) {
      text << ',' << (row.columns.empty() ? cat(row.prefix, i) : text_cell(row.columns.at(i)));
    }
    text << '\n';
  }
  text << text_cell(path, "./") << (row.label ? "," + text_cell(*row.label) : "")
       << std::setprecision(9);
  for (const float value : row.values) text << ',' << value;
  table_->file().append(text.str() + '\n');
  ++rows_;
}

void PredictionFiles::finish() {
  if (!table_) return;
  table_->commit();
  log::info("wrote the ", table_name_, " of ", counted(rows_, "sample"), " to ", table_path_);
}

}  // namespace cairn
