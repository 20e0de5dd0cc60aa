// Finds out how a dataset writes its classes into masks, and what it calls them.
#include <mutex>
#include <regex>
#include <set>

#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/data/masks/coding.h"
#include "cairn/data/masks/masks.h"
#include "cairn/data/sources/class_names.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

/// The values in a dataset's masks, each with the first mask that has it.
class MaskSurvey {
 public:
  MaskSurvey(const DatasetSource& source, const Dataset& data) : source_(source), data_(data) {
    for (const std::string& text : source.config.data.ignore_values.value_or(ClassList())) {
      if (const auto value = MaskValue::parse(text)) ignored_.insert(*value);
    }
    for_each_watched(data.size(), usable_cores(), [this](int64_t index) {
      try {
        see(index, {std::get<std::string>(data_.value(index, kMaskFileField)), origin(index)});
      } catch (const BadImage&) {
        return;  // The check of all masks names it.
      }
    });
    if (first_with_.empty()) {
      const MaskFile first(std::get<std::string>(data.value(0, kMaskFileField)), origin(0));
      first.for_each_run([](MaskValue, int64_t) {});  // One of these says what is wrong.
      refuse(source.path, " has masks in which every pixel is ignored");
    }
  }

  /// Whether the masks are grey, with numbers that could be those of so many classes.
  bool has_class_numbers(int64_t classes) const {
    return !has_palette_ && std::ranges::all_of(first_with_, [classes](const auto& entry) {
      const int32_t number = entry.first.number;
      return number != MaskValue::kNone && (number < classes || number == UINT8_MAX);
    });
  }

  /// Returns what the masks' numbers stand for, given the names of the classes if there are any.
  MaskClasses interpret(ClassList names) const {
    std::map<int32_t, int64_t> numbers = plain_numbers();
    if (names.size() == 1) names.insert(names.begin(), "background");
    const int32_t highest = numbers.empty() ? 0 : numbers.rbegin()->first;
    const bool has_white = highest == UINT8_MAX || highest == UINT16_MAX;
    if (has_white && numbers.size() == (numbers.contains(0) ? 2U : 1U)) {
      if (names.size() > 2) {
        refuse(origin(numbers.at(highest)), " and the other masks have only 0 and ", highest,
               ", but there are ", names.size(), " classes; name two in data.class_names");
      }
      return {.names = names.empty() ? ClassList{"background", "foreground"} : names,
              .values = {"0", cat(highest)}};
    }
    if (!source_.config.data.ignore_values && highest == UINT8_MAX && names.size() <= UINT8_MAX) {
      require_one_meaning_of_white(numbers);
      numbers.erase(UINT8_MAX);
    }
    return {.names = names.empty() ? numbered_names(numbers) : names, .values = {}};
  }

 private:
  std::string origin(int64_t index) const {
    return std::get<std::string>(data_.value(index, kMaskOriginField));
  }

  void see(int64_t index, const MaskFile& file) {
    constexpr size_t kMaxKept = 2 * Mask::kMostClasses;
    std::set<MaskValue> own;
    file.for_each_run([&](MaskValue value, int64_t /*length*/) {
      if (own.size() < kMaxKept) own.insert(value);
    });
    std::erase_if(own, [this](MaskValue value) {
      return ignored_.contains({.number = value.number}) ||
             ignored_.contains({.colour = value.colour}) ||
             (value.number < 0 && value.number != MaskValue::kNone);
    });
    const auto has = [&own](int32_t least, int32_t most) {
      return std::ranges::any_of(
          own, [=](MaskValue value) { return value.number >= least && value.number <= most; });
    };
    const std::scoped_lock lock(mutex_);
    has_palette_ = has_palette_ || file.has_palette();
    has_white_beside_class_ =
        has_white_beside_class_ || (has(UINT8_MAX, UINT8_MAX) && has(1, UINT8_MAX - 1));
    for (const MaskValue value : own) {
      int64_t& first = first_with_.try_emplace(value, index).first->second;
      first = std::min(first, index);
    }
    while (first_with_.size() > kMaxKept) first_with_.erase(std::prev(first_with_.end()));
  }

  /// It refuses colours, and palettes that disagree.
  std::map<int32_t, int64_t> plain_numbers() const {
    std::map<int32_t, int64_t> numbers;
    std::set<std::string> colours;
    std::string problem;
    for (const auto& [value, index] : first_with_) {
      colours.insert(in_quotes(value.colour_text()));
      const auto [other, is_new] = numbers.emplace(value.number, index);
      if (!problem.empty()) continue;
      if (value.number == MaskValue::kNone) {
        problem = origin(index) + " has colours, and no table says which classes they are";
      } else if (!is_new) {
        problem = cat(origin(other->second), " and ", origin(index), " give the number ",
                      value.number, " different colours, so either could be the class");
      }
    }
    if (problem.empty()) return numbers;
    refuse(problem,
           "; list a value for each class in data.mask_values, or put its colour beside its name "
           "in data.class_names. The colours are ",
           join_some({colours.begin(), colours.end()}));
  }

  void require_one_meaning_of_white(const std::map<int32_t, int64_t>& numbers) const {
    if (has_white_beside_class_ || has_palette_) return;
    const auto other = numbers.upper_bound(0);
    refuse(origin(numbers.at(UINT8_MAX)), " has 255 where ", origin(other->second), " has ",
           other->first,
           ", and no mask has both, so 255 may be a class or be ignored; save all masks alike, or "
           "set data.ignore_values to [255], or list the classes in data.mask_values");
  }

  ClassList numbered_names(const std::map<int32_t, int64_t>& numbers) const {
    constexpr int32_t kMaxUnnamed = 100;
    const auto [highest, index] = *numbers.rbegin();
    if (highest == 0) {
      refuse(origin(index),
             " and the other masks have only the class 0, which leaves nothing to learn");
    }
    if (highest >= kMaxUnnamed || highest >= 2 * std::ssize(numbers)) {
      ClassList found;
      for (const auto& entry : first_with_) found.push_back(entry.first.text());
      refuse(origin(index), " and the other masks have the values ", join_some(found),
             ", which do not look like class numbers; list the value of each class in "
             "data.mask_values, or name the classes in data.class_names. Masks that were smoothed "
             "or resized must be made again");
    }
    ClassList names;
    while (std::ssize(names) <= highest) names.push_back(cat(names.size()));
    return names;
  }

  const DatasetSource& source_;
  const Dataset& data_;
  std::set<MaskValue> ignored_;
  std::mutex mutex_;
  std::map<MaskValue, int64_t> first_with_;
  bool has_palette_ = false;
  bool has_white_beside_class_ = false;
};

/// Returns the lines of the file that names the classes, beside the data or up to two folders
/// above.
ClassList find_mask_class_lines(DatasetSource source) {
  std::vector<Path> folders;
  for (Path folder = source.path; folders.size() < 3 && folder.has_relative_path();
       folder = folder.parent_path()) {
    folders.push_back(folder);
  }
  for (const Path& folder : folders) {
    for (const char* name : {"labelmap.txt", "class_dict.csv", "label_colors.txt"}) {
      if (source.class_names || !source.files.is_folder(folder) ||
          !source.files.is_file(folder / name)) {
        continue;
      }
      source.class_names = folder / name;
      log::info("classes: named by ", folder / name);
    }
  }
  return find_class_file(source, folders).names;
}

/// In a table, each line but perhaps a first one has a colour before or after the name.
MaskClasses take_colours(const ClassList& lines) {
  constexpr size_t kMaxLineLength = 300;
  constexpr const char* kFiller = " \t,;:\"()[]";
  static const std::regex kColour(
      R"(#[0-9a-fA-F]{6}|\b\d{1,3}[ \t,;]+\d{1,3}[ \t,;]+\d{1,3}\b(?![ \t,;]+\d+\b))");
  MaskClasses table;
  for (const std::string& line : lines) {
    std::smatch found;
    const auto colour = line.size() <= kMaxLineLength && std::regex_search(line, found, kColour)
                            ? MaskValue::parse(found[0])
                            : std::nullopt;
    if (!colour && &line == lines.data()) continue;
    if (!colour) return {.names = lines, .values = {}};
    std::string name = found.prefix().str() + found.suffix().str();
    name.erase(name.find_last_not_of(kFiller) + 1);
    name.erase(0, name.find_first_not_of(kFiller));
    table.values.push_back(colour->text());
    table.names.push_back(name.empty() ? colour->text() : name);
  }
  return table.names.empty() ? MaskClasses{.names = lines, .values = {}} : table;
}

}  // namespace

MaskClasses survey_masks(const DatasetSource& source, const Dataset& data) {
  MaskClasses found = take_colours(find_mask_class_lines(source));
  if (const auto& values = source.config.data.mask_values) {
    return {.names = found.names.empty() ? *values : found.names, .values = *values};
  }
  const MaskSurvey survey(source, data);
  if (!found.values.empty() && !survey.has_class_numbers(std::ssize(found.names))) return found;
  return survey.interpret(std::move(found.names));
}

}  // namespace cairn
