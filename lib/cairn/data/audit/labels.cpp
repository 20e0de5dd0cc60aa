#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "cairn/core/text_file.h"
#include "cairn/data/audit/audit.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/table_columns.h"

namespace cairn {
namespace {

Findings absent_classes(const ClassList& classes, const std::vector<int64_t>& counts) {
  Findings absent;
  for (size_t i = 0; i < classes.size(); ++i) {
    if (counts[i] == 0) absent.add(in_quotes(classes[i]));
  }
  return absent;
}

/// Whether the name is a list of numbers or of other classes, as in "cat;dog".
bool is_several_labels(std::string_view name, const std::set<std::string_view>& classes) {
  int parts = 0;
  for (size_t start = 0, end = 0; start < name.size(); start = end + 1) {
    end = std::min(name.find_first_of(" ,;|[]'", start), name.size());
    const std::string_view part = name.substr(start, end - start);
    if (!part.empty() && !classes.contains(part) && !parse_real(part)) return false;
    parts += part.empty() ? 0 : 1;
  }
  return parts > 1;
}

void audit_names(const std::string& where, const ClassList& classes, bool is_settled) {
  static const std::set<std::string> kPlaceholders{"",    "null", "nan", "na",
                                                   "n/a", "#n/a", "?",   "~"};
  std::map<std::string, std::string> by_letters;
  Findings alike;
  Findings nameless;
  for (const std::string& name : classes) {
    const auto [other, is_new] = by_letters.emplace(letters_of(name), name);
    const bool are_numbers = parse_real(name) && parse_real(other->second);
    if (!is_new && (!are_numbers || parse_real(name) == parse_real(other->second))) {
      alike.add(in_quotes(other->second), " and ", in_quotes(name), " count as two classes");
    }
    if (kPlaceholders.contains(lowercase(trimmed(name))) || name == "-1") {
      nameless.add(in_quotes(name));
    }
  }
  alike.doubt(is_settled, where,
              "they differ only in case, punctuation or ways that do not show, so spell them alike "
              "if they are one, or else list the classes in data.class_names");
  nameless.doubt(is_settled, where + " has classes whose names stand for an empty one",
                 "name them, remove what has no label, or list the classes in data.class_names");
}

/// Measurements have fractions, or in a table are many sparse numbers with few images each.
void audit_measurements(const AuditedData& data, const ClassList& classes, bool is_settled) {
  constexpr int64_t kManyValues = 20;
  constexpr int64_t kFewImages = 10;
  Findings fractions;
  Findings numbers;
  double largest = 0;
  for (std::string name : classes) {
    const bool has_comma = std::ranges::count(name, ',') == 1 && data.config.data.delimiter == ";";
    if (has_comma) std::ranges::replace(name, ',', '.');
    const std::optional<double> number = parse_real(name);
    if (!number) continue;
    numbers.add(name);
    largest = std::max(largest, std::abs(*number));
    if (*number != std::floor(*number)) fractions.add(name);
  }
  const int64_t count = std::ssize(classes);
  const std::string& where = data.config.data.train;
  const bool is_sparse = numbers.count() == count && count >= kManyValues &&
                         largest > static_cast<double>(count) &&
                         data.train_size() < kFewImages * count && data.files.is_file(where);
  (is_sparse ? numbers : fractions)
      .doubt(is_settled || (count < kManyValues / 4 && data.config.is_set("data.label_column")),
             where + " has labels that look like measurements, and each value counts as a class",
             "set task: regression, or set data.label_column to a column of classes, or list the "
             "classes in data.class_names");
}

/// Whether the name is a usual one for the folder of a dataset's images, labels or lists.
bool is_part_of_dataset(const std::string& name) {
  const std::string word = lowercase(name);
  return is_images_folder(name) || word == "imagesets" ||
         std::ranges::count(kMaskFolders, word, lowercase) > 0 ||
         std::ranges::count(kBoxFolders, word, lowercase) > 0;
}

/// Labels of another kind, or folders of another kind, pass for classes.
void audit_meaning(const std::string& where, const ClassList& classes,
                   const std::vector<int64_t>& counts, bool is_settled) {
  constexpr int64_t kManyClasses = 8;
  constexpr size_t kMaxShown = 1000;
  const std::set<std::string_view> known(classes.begin(), classes.end());
  std::set<std::string_view> splits;
  Findings folders;
  Findings several;

  for (const std::string& name : classes) {
    if (!split_named(name).empty()) splits.insert(split_named(name));
    if (is_part_of_dataset(name)) folders.add(in_quotes(name));
    if (is_several_labels(name, known)) several.add(in_quotes(name));
  }
  if (splits.size() > 1 || folders.count() > 1 || classes.size() == 1) {
    doubt(is_settled, where, " has the ", classes.size() == 1 ? "one class " : "classes ",
          join_some(classes).substr(0, kMaxShown),
          ", and that makes no sense for a classifier; name the folder whose subfolders are the ",
          "classes", splits.size() > 1 ? cat(", such as ", Path(where) / "train") : "",
          ", set another task, or list the classes in data.class_names");
  }
  several.doubt(
      is_settled, where + " has labels that look like lists, and each counts as one class",
      "give each image one class, set task: multilabel, or list the classes in data.class_names");

  const int64_t lone = std::ranges::count(counts, 1);
  if (lone >= kManyClasses && 2 * lone > std::ssize(classes)) {
    doubt(is_settled, where, ": ", lone, " of ", classes.size(),
          " classes have a single image; if the labels are measurements, set task: regression, and "
          "if they are ids, ",
          "set data.label_column, or name the folder whose subfolders are the classes, and "
          "otherwise list the classes in data.class_names");
  }
}

}  // namespace

void audit_labels(const AuditedData& data) {
  const ClassList& classes = data.at(0).data->classes();
  if (data.labels == Labels::kNone || data.labels == Labels::kNumbers ||
      data.labels == Labels::kMask) {
    return;
  }
  const bool has_boxes = data.labels == Labels::kBoxes;
  const std::string things = has_boxes ? "boxes" : "images";
  const DataConfig& config = data.config.data;
  const std::string remedy = config.val_split
                                 ? "add " + things + ", or change data.val_split or data.split_by"
                                 : "add " + things + ", or check the labels";
  if (data.train != nullptr) {
    const std::vector<int64_t> counts = count_classes(*data.train);
    const Findings absent = absent_classes(classes, counts);
    if (has_boxes && absent.count() == std::ssize(classes) && !config.more_train.empty()) {
      data.config.refuse_key("data.train", "has no boxes");
    }
    const bool is_settled = data.is_under_way || config.class_names;
    if (data.labels == Labels::kClass) {
      audit_measurements(data, classes, is_settled);
      audit_meaning(config.train, classes, counts,
                    is_settled || data.config.is_set("data.label_column"));
    }
    audit_names(config.train, classes, is_settled || has_boxes);
    absent.warn(cat(config.train, " has no training ", things, " of these classes"), remedy);
  }
  if (data.val == nullptr) return;
  const std::string where = config.val.value_or(config.train);
  const Findings absent = absent_classes(classes, count_classes(*data.val));
  if (has_boxes && absent.count() == std::ssize(classes)) {
    doubt(data.is_under_way, where,
          " has no validation boxes that count, so mAP is always 0 and `best` means nothing; ",
          remedy);
  } else {
    absent.warn(cat(where, " has no validation ", things,
                    " of these classes, so the scores say nothing of them"),
                remedy);
  }
}

}  // namespace cairn
