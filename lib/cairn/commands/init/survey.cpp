#include "cairn/commands/init/survey.h"

#include <algorithm>

#include "cairn/core/log.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/source_description.h"

namespace cairn {
namespace {

using Words = std::initializer_list<std::string_view>;
using NameTest = std::function<bool(const std::string&)>;

bool is_among(std::string_view word, Words words) {
  return std::ranges::count(words, word) > 0;
}

class Surveyor {
 public:
  explicit Surveyor(FileSystem& files) : files_(files) {}

  DataSurvey survey(const Path& given) const {
    if (!is_folder(given)) return of_file(given);
    const auto is_description = [](const std::string& name) {
      return is_among(lowercase(name), {"data.yaml", "data.yml", "dataset.yaml"});
    };
    if (const auto file = first_child(given, is_description)) return of_file(*file);
    for (const Path& lists : {given / "ImageSets/Main", given / "annotations"}) {
      const auto is_list = [&](const std::string& name) {
        return lists.filename() == "Main"
                   ? name.ends_with(".txt") && name.find('_') == std::string::npos
                   : name.starts_with("instances_") || name == "train.json" || name == "val.json";
      };
      if (auto found = splits_in(lists, is_list)) {
        found->tasks = {"detection"};
        return *found;
      }
    }
    return of_folder(given);
  }

 private:
  bool is_folder(const Path& path) const { return files_.is_folder(absolute_path(path)); }

  /// It is empty for anything but a folder.
  std::vector<std::string> names_in(const Path& folder) const {
    if (!is_folder(folder)) return {};
    std::vector<std::string> names = files_.list(absolute_path(folder));
    std::erase_if(names, is_hidden);
    return names;
  }

  std::optional<Path> first_child(const Path& folder, const NameTest& is_wanted) const {
    const std::vector<std::string> names = names_in(folder);
    const auto found = std::ranges::find_if(names, is_wanted);
    return found == names.end() ? std::nullopt : std::optional(folder / *found);
  }

  /// Returns the folder's entries for training and validation, if it has just one for training.
  std::optional<DataSurvey> splits_in(const Path& folder, const NameTest& counts) const {
    std::map<std::string_view, std::vector<Path>> by_split;
    for (const std::string& name : names_in(folder)) {
      if (!split_named(name).empty() && counts(name)) {
        by_split[split_named(name)].push_back(folder / name);
      }
    }
    if (by_split["train"].size() != 1) return std::nullopt;
    DataSurvey found{.tasks = {}, .train = by_split["train"].front(), .val = {}};
    if (by_split["val"].size() == 1) found.val = by_split["val"].front();
    return found;
  }

  DataSurvey of_file(const Path& file) const {
    const std::string extension = extension_of(file.native());
    DataSurvey found{
        .tasks = {"classification", "regression", "multilabel"}, .train = file, .val = {}};
    if (is_among(extension, {"yaml", "yml", "data", "json"}) ||
        file.parent_path().filename() == "Main") {
      found.tasks = {"detection"};
    }
    if (is_among(extension, {"h5", "hdf5"})) found.tasks = {"autoencoder"};
    if (describes_validation(files_, Config(), absolute_path(file))) found.val = file;
    const auto beside =
        splits_in(file.has_parent_path() ? file.parent_path() : ".",
                  [&](const std::string& name) { return extension_of(name) == extension; });
    if (!found.val && beside && beside->val && beside->train.filename() == file.filename()) {
      found.val = file.parent_path() / beside->val->filename();
    }
    return found;
  }

  /// Returns the extensions of some files in the folder, or in the first folders below it.
  std::vector<std::string> extensions_in(Path folder) const {
    constexpr size_t kSample = 20;
    constexpr int kDeepest = 4;
    std::vector<std::string> names = names_in(folder);
    for (int depth = 0; depth < kDeepest && !names.empty() && is_folder(folder / names.front());
         ++depth) {
      folder /= names.front();
      names = names_in(folder);
    }
    names.resize(std::min(names.size(), kSample));
    for (std::string& name : names) name = extension_of(name);
    return names;
  }

  /// Returns the task that the labels beside a folder of images are for, or "".
  std::string task_of_labels(const Path& parent) const {
    if (!first_child(parent, is_images_folder)) return "";
    const auto holds = [&](bool boxes, const char* name) {
      const std::vector<std::string> extensions = extensions_in(parent / name);
      return !extensions.empty() &&
             is_among(extensions[extensions.size() / 2], {"txt", "xml"}) == boxes;
    };
    const bool has_masks = std::ranges::any_of(kMaskFolders, std::bind_front(holds, false));
    if (std::ranges::none_of(kBoxFolders, std::bind_front(holds, true))) {
      return has_masks ? "segmentation" : "";
    }
    if (has_masks) log::info("there are boxes and masks; --set task=segmentation takes the masks");
    return "detection";
  }

  bool has_boxes_among_images(const Path& folder) const {
    if (std::ranges::count(names_in(folder), "_annotations.coco.json") > 0) return true;
    const std::vector<std::string> extensions = extensions_in(folder);
    const int64_t labels = std::ranges::count_if(
        extensions, [](const std::string& one) { return is_among(one, {"txt", "xml"}); });
    return labels > 2 && 3 * labels >= std::ssize(extensions) && labels < std::ssize(extensions);
  }

  std::optional<Path> only_table_in(const Path& folder) const {
    std::vector<std::string> tables = names_in(folder);
    std::erase_if(tables, [](const std::string& name) {
      return !is_among(extension_of(name), {"csv", "tsv"}) ||
             is_among(split_named(name), {"val", "test"}) || name.starts_with("sample_");
    });
    return tables.size() == 1 ? std::optional(folder / tables.front()) : std::nullopt;
  }

  DataSurvey of_folder(const Path& root) const {
    const Path top = first_child(root, is_images_folder).value_or(root);
    const auto is_split = [&](const std::string& name) { return is_folder(top / name); };
    DataSurvey found =
        splits_in(top, is_split).value_or(DataSurvey{.tasks = {}, .train = top, .val = {}});
    // The folder that was given may be the images' own, or one of their splits.
    const Path whole = absolute_path(root);
    for (const Path& parent :
         {found.train, root, whole.parent_path(), whole.parent_path().parent_path()}) {
      const bool is_above = parent == found.train || parent == root ||
                            is_images_folder(whole.lexically_relative(parent).begin()->native());
      if (const std::string task = is_above ? task_of_labels(parent) : ""; !task.empty()) {
        found.tasks = {task};
        return found;
      }
    }
    if (has_boxes_among_images(found.train)) {
      found.tasks = {"detection"};
      return found;
    }
    const bool has_classes =
        std::ranges::count_if(names_in(found.train), [&](const std::string& name) {
          return extension_of(name).empty() && split_named(name).empty() &&
                 is_folder(found.train / name);
        }) > 1;
    if (const auto table = has_classes ? std::nullopt : only_table_in(root)) return of_file(*table);
    found.tasks = {"classification"};
    return found;
  }

  FileSystem& files_;
};

}  // namespace

DataSurvey survey_data(FileSystem& files, const Path& given) {
  return Surveyor(files).survey(given);
}

}  // namespace cairn
