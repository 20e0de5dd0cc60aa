#include <algorithm>
#include <iterator>

#include "cairn/core/text_file.h"
#include "cairn/data/sources/detection/box_dataset.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/image_finder.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

using CocoJson = nlohmann::json;

/// Walks a text, and tells how far it has come, which the parser does not.
struct WatchedLetters {
  // NOLINTBEGIN(readability-identifier-naming): the standard's names
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;
  // NOLINTEND(readability-identifier-naming)

  reference operator*() const { return *at; }
  WatchedLetters& operator++() {
    *reached = at++;
    return *this;
  }
  bool operator==(const WatchedLetters& other) const { return at == other.at; }

  pointer at;
  pointer* reached;
};

/// Calls `use` with each entry of the lists at the top, or null if it is no object, and its line.
/// It keeps none of them, since a whole tree takes many times the file's size.
void for_each_coco_entry(
    const DatasetSource& source,
    const std::function<void(const std::string& list, const CocoJson&, int64_t line)>& use) {
  constexpr int kMaxDepth = 32;
  constexpr int kMaxValuesInEntry = 256;
  static const std::set<std::string, std::less<>> kFields{
      "id", "file_name", "width", "height", "name", "image_id", "category_id", "iscrowd", "bbox"};
  const Path& path = source.path;
  const std::string text = read_text_file(source.files, path, uint64_t{4} << 30U,
                                          data_encoding(source.config.data.encoding));
  const char* reached = text.data();
  LineCounter lines(text);
  const auto line_now = [&] { return lines.line_at(static_cast<size_t>(reached - text.data())); };
  std::string list;
  int64_t line = 0;
  int64_t values = 0;
  const auto watch = [&](int depth, CocoJson::parse_event_t event, CocoJson& parsed) {
    using enum CocoJson::parse_event_t;
    if (depth > kMaxDepth) {
      refuse(path, ":", line_now(), ": this is nested more than ", kMaxDepth, " deep");
    }
    if (depth == 1 && event == key) list = parsed.get<std::string>();
    if (depth == 2 && event == object_start) {
      line = line_now();
      values = 0;
    }
    if (depth == 2 && event == object_end) use(list, parsed, line);
    if (depth == 2 && (event == value || event == array_end)) use(list, CocoJson(), line_now());
    // After each object, the parser goes through all that was kept beside it. So little is kept.
    if (event == key) return depth != 3 || kFields.contains(parsed.get<std::string>());
    if (event == value) return depth >= 3 && ++values <= kMaxValuesInEntry;
    if (event == array_end) return depth == 3;
    return event != object_end;
  };
  try {
    const auto emptied = CocoJson::parse(
        WatchedLetters{.at = text.data(), .reached = &reached},
        WatchedLetters{.at = text.data() + text.size(), .reached = &reached}, watch);
  } catch (const CocoJson::exception& error) {
    const std::string_view what = error.what();
    refuse(path, ":", line_now(), ": this is not JSON: ", what.substr(what.find("] ") + 2, 200));
  }
}

class CocoLabels {
 public:
  explicit CocoLabels(const DatasetSource& source) : source_(source) {
    Findings strays;
    for_each_coco_entry(source, [&](const std::string& list, const CocoJson& entry, int64_t line) {
      if (list != "images" && list != "categories" && list != "annotations") return;
      if (!entry.is_object()) {
        strays.add("line ", line, " in ", in_quotes(list));
        return;
      }
      if (list == "images") take_image(entry, line);
      if (list == "categories") take_category(entry, line);
      if (list == "annotations") take_annotation(entry, line);
    });
    strays.warn(cat(source.path, ": passing over entries that are not objects"),
                "correct or remove them");
    if (images_.empty()) refuse(source.path, " is not COCO's JSON: it has no list of \"images\"");
  }

  std::string pack() {
    for (Annotation& annotation : annotations_) attach(annotation);
    ClassList names;
    for (const auto& category : categories_) names.push_back(category.second);
    std::vector<std::string> file_names;
    file_names.reserve(images_.size());
    for (const auto& image : images_) file_names.push_back(image.second.path);
    ImageFinder finder(source_, {file_names.begin(), file_names.end()}, usual_folders());
    BoxDatasetBuilder lister(source_, finder.root(), names);
    for (const auto& [id, name] : categories_) lister.set_coco_id(name, id);
    for (auto& [id, image] : images_) {
      image.coco_id = id;
      const ImageFinder::Found found = finder.find(image.path);
      image.path = found.path;
      image.listed = ListedFile(found.info);
      if (!found.exists()) image.problem = cat(source_.path, ": ", finder.describe_missing(found));
      lister.add(std::move(image));
    }
    finder.doubt_namesakes();
    return lister.finish();
  }

 private:
  struct Annotation {
    CocoJson image;
    CocoJson category;
    bool has_box = false;
    ImageLabels::Object object;
  };

  /// Numbers and strings serve. Of anything else it makes null.
  static CocoJson id_in(const CocoJson& entry, const char* key) {
    const auto found = entry.find(key);
    return found != entry.end() && (found->is_number() || found->is_string()) ? *found : CocoJson();
  }

  /// Converters often write numbers in quotes.
  static std::optional<double> number_of(const CocoJson& value) {
    if (value.is_string()) return parse_real(trimmed(value.get<std::string>()));
    if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
    return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
  }

  static double number_in(const CocoJson& entry, const char* key) {
    return number_of(entry.value(key, CocoJson())).value_or(0);
  }

  std::string text_in(const CocoJson& entry, const char* key, int64_t line) const {
    const CocoJson value = id_in(entry, key);
    std::string text = value.is_string() ? value.get<std::string>() : "";
    if (text.empty() || text.find('\0') != std::string::npos || id_in(entry, "id").is_null()) {
      refuse(source_.path, ":", line, ": this entry needs an ", in_quotes("id"), " and a ",
             in_quotes(key));
    }
    return text;
  }

  void take_image(const CocoJson& entry, int64_t line) {
    ImageLabels image;
    image.path = text_in(entry, "file_name", line);
    std::ranges::replace(image.path, '\\', '/');
    image.file = source_.path;
    image.width = number_in(entry, "width");
    image.height = number_in(entry, "height");
    if (!images_.emplace(entry.at("id"), std::move(image)).second) {
      refuse(source_.path, ":", line, ": an earlier image also has the id ", entry.at("id"));
    }
  }

  void take_category(const CocoJson& entry, int64_t line) {
    const std::string name(trimmed(text_in(entry, "name", line)));
    if (categories_.emplace(entry.at("id"), name).first->second != name) {
      refuse(source_.path, ":", line, ": an earlier category also has the id ", entry.at("id"));
    }
  }

  void take_annotation(const CocoJson& entry, int64_t line) {
    Annotation& annotation = annotations_.emplace_back();
    annotation.image = id_in(entry, "image_id");
    annotation.category = id_in(entry, "category_id");
    ImageLabels::Object& object = annotation.object;
    // Many such files are one line.
    object.place = cat(":", line, " (annotation ", id_in(entry, "id"), ")");
    object.is_ignored = number_in(entry, "iscrowd") != 0;
    const CocoJson box = entry.value("bbox", CocoJson());
    annotation.has_box =
        box.is_array() && box.size() == 4 &&
        std::ranges::all_of(box, [](const CocoJson& one) { return number_of(one).has_value(); });
    if (!annotation.has_box) return;
    const auto at = [&box](size_t i) { return number_of(box[i]).value(); };
    object.edges = {at(0), at(1), at(0) + at(2), at(1) + at(3)};
  }

  void attach(Annotation& annotation) {
    const std::string where = cat(source_.path, annotation.object.place, ": ");
    if (!images_.contains(annotation.image)) {
      refuse(where, "no image has the id ", annotation.image);
    }
    ImageLabels& image = images_.at(annotation.image);
    if (!annotation.has_box) {
      image.problem = where + "\"bbox\" must be 4 numbers: left, top, width and height";
    } else if (!categories_.contains(annotation.category)) {
      image.problem = cat(where, "no category has the id ", annotation.category);
    } else {
      annotation.object.name = categories_.at(annotation.category);
      image.objects.push_back(std::move(annotation.object));
    }
  }

  /// For annotations/instances_val2017.json, the images are in val2017; exporters have other ways.
  std::vector<Path> usual_folders() const {
    const Path here = source_.path.parent_path();
    const Path above = here.parent_path() == "s3:" ? here : here.parent_path();
    const std::string stem = source_.path.stem();
    const std::string split = stem.substr(stem.rfind('_') + 1);
    return {here / split, here / "images" / split, above / split, above / "images" / split,
            here,         here / "images",         here / "data", above / "images",
            above};
  }

  const DatasetSource& source_;
  // By id, which is the order in which pycocotools has them.
  std::map<CocoJson, ImageLabels> images_;
  std::map<CocoJson, std::string> categories_;
  std::vector<Annotation> annotations_;
};

/// Returns the JSON file that the path names, or that Roboflow has put into the folder that it
/// names.
std::optional<Path> coco_file_of(const DatasetSource& source) {
  Path exported = source.path / "_annotations.coco.json";
  if (extension_of(source.path.native()) == "json" && source.files.is_file(source.path)) {
    return source.path;
  }
  if (source.labels != Labels::kBoxes ||
      (source.is_training() ? source.config.data.labels : source.config.data.val_labels) ||
      !source.files.is_file(exported)) {
    return std::nullopt;
  }
  return exported;
}

}  // namespace

DatasetFormat coco_format() {
  return {.matches = [](const DatasetSource& source) { return coco_file_of(source).has_value(); },
          .open = open_box_dataset,
          .list =
              [](const DatasetSource& source) {
                if (source.labels != Labels::kBoxes) {
                  refuse(source.path, ": COCO's JSON is for task: detection");
                }
                if (!source.is_part) {
                  refuse_unless_default(source.config, {source.labels_key()}, "COCO's JSON");
                }
                DatasetSource file = source;
                file.path = coco_file_of(source).value();
                if (file.path != source.path) log::info("labels: from ", file.path);
                return CocoLabels(file).pack();
              }};
}

}  // namespace cairn
