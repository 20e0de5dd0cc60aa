#include "cairn/data/sources/split_column.h"

#include <array>
#include <map>

#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/table_columns.h"

namespace cairn {
namespace {

/// Returns the splits that false and true stand for in a column of that name, or null.
const std::array<std::string_view, 2>* splits_of_flag(const std::string& column) {
  static const std::map<std::string, std::array<std::string_view, 2>> kFlags{
      {"isvalid", {"train", "val"}},      {"isval", {"train", "val"}},
      {"isvalidation", {"train", "val"}}, {"istest", {"train", "test"}},
      {"istrain", {"val", "train"}},      {"istraining", {"val", "train"}},
      {"istrainingimg", {"val", "train"}}};
  const auto found = kFlags.find(letters_of(column));
  return found == kFlags.end() ? nullptr : &found->second;
}

}  // namespace

bool is_split_column(const std::string& name) {
  return letters_of(name) == "split" || letters_of(name) == "partition" ||
         splits_of_flag(name) != nullptr;
}

std::string_view split_in_cell(const std::string& column, const std::string& value) {
  if (const auto flag = parse_flag(value)) {
    const auto* splits = splits_of_flag(column);
    return splits == nullptr ? "" : splits->at(*flag ? 1 : 0);
  }
  if (lowercase(value) == "dev") return "val";
  return value.find_first_of("0123456789_-. /") == std::string::npos ? split_named(value) : "";
}

}  // namespace cairn
