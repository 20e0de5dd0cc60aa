#include "cairn/data/sources/detection/label_files.h"

#include <algorithm>

#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/core/text_file.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/image_finder.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

struct ImageSet {
  Path root;
  std::vector<ImageLabels> images;
  std::optional<Path> annotations;  ///< Those of the VOC folder that a list is in.
};

ImageSet images_in_folder(const DatasetSource& source) {
  if (!source.is_part) {
    refuse_unless_default(source.config, {source.images_key()}, "a folder of images");
  }
  std::string within;
  for (const char* name : {"JPEGImages", "images"}) {
    if (!source.files.is_folder(source.path / name)) continue;
    if (!within.empty()) {
      doubt(source.is_under_way(), source.path, " has images in both ", name, " and ", within,
            "; name the one that you mean as ", source.key());
    }
    within = name;
  }
  ImageSet set{.root = source.path, .images = {}, .annotations = {}};
  list_some_images(source, within).for_each([&set](std::string_view path, ListedFile file) {
    set.images.emplace_back().path = path;
    set.images.back().listed = file;
  });
  return set;
}

/// In VOC's list for one class, a name is followed by whether the image has that class. The list
/// still has every image of its split.
std::string_view without_voc_flag(std::string_view line) {
  const size_t space = line.find_last_of(" \t");
  const std::string_view flag = line.substr(space + 1);
  const bool has_flag =
      space != std::string_view::npos && (flag == "1" || flag == "-1" || flag == "0");
  return has_flag ? trimmed(line.substr(0, space)) : line;
}

/// Its lines are paths, or in VOC's ImageSets the names of files in JPEGImages.
ImageSet images_in_list(const DatasetSource& source) {
  const DataConfig& data = source.config.data;
  const std::string text =
      read_text_file(source.files, source.path, uint64_t{1} << 30U, data_encoding(data.encoding));
  const Path sets = source.path.parent_path().parent_path();
  const Path voc = sets.parent_path();
  const bool is_voc = sets.filename() == "ImageSets";
  const bool is_standard = is_voc && source.files.is_folder(voc / "JPEGImages") &&
                           !(source.is_training() ? data.images : data.val_images);
  bool has_flags = true;
  for_each_line(text, [&](std::string_view line, int64_t /*number*/) {
    has_flags = has_flags && without_voc_flag(line) != line;
  });
  std::vector<std::string> names;
  std::vector<int64_t> lines;
  for_each_line(text, [&](std::string_view line, int64_t number) {
    constexpr size_t kMaxPathLength = 4000;
    if (line.size() > kMaxPathLength) {
      refuse(source.path, ":", number, ": this is not the path of an image");
    }
    const Path name = has_flags && is_voc ? without_voc_flag(line) : line;
    names.push_back(is_bucket_path(name)
                        ? name
                        : ((is_standard ? "JPEGImages" : "") / name).lexically_normal());
    lines.push_back(number);
  });
  if (names.empty()) refuse(source.path, " lists no images");

  ImageFinder finder(
      source, {names.begin(), names.end()},
      is_voc ? std::vector{is_standard ? voc : voc / "images"} : folders_around(source.path));
  ImageSet set{.root = finder.root(), .images = {}, .annotations = {}};
  if (is_voc) set.annotations = voc / "Annotations";
  for (size_t i = 0; i < names.size(); ++i) {
    const ImageFinder::Found found = finder.find(names[i]);
    ImageLabels& image = set.images.emplace_back();
    image.path = found.path;
    image.listed = ListedFile(found.info);
    if (!found.exists()) {
      image.problem = cat(source.path, ":", lines[i], ": ", finder.describe_missing(found));
    }
  }
  finder.doubt_namesakes();
  return set;
}

/// Those of the first label file, and then those above it, up to two above the data.
std::vector<Path> folders_for_names(FileSystem& files, const Path& label_file, const Path& root) {
  const Path highest = root.parent_path().parent_path();
  std::vector folders{label_file.parent_path()};
  while (folders.back() != highest && folders.back().has_relative_path() &&
         folders.back().parent_path() != "s3:" &&
         info_if_possible(files, folders.back().parent_path()).kind == FileInfo::Kind::kFolder) {
    folders.push_back(folders.back().parent_path());
  }
  return folders;
}

std::string list_label_files(const DatasetSource& source) {
  ImageSet set =
      source.files.is_folder(source.path) ? images_in_folder(source) : images_in_list(source);
  std::vector<ImageLabels>& images = set.images;
  find_label_files(source, set.root, set.annotations, images);
  const auto is_yolo = [](const ImageLabels& image) { return image.file.extension() == ".txt"; };
  const auto yolo = std::ranges::find_if(images, is_yolo);
  const ClassFile classes =
      yolo == images.end()
          ? ClassFile()
          : find_class_file(source, folders_for_names(source.files, yolo->file, set.root));
  for_each_in_parallel(std::ssize(images), listing_threads(), [&](int64_t i) {
    ImageLabels& image = images[static_cast<size_t>(i)];
    if (image.file.empty()) return;
    image.problem = refusal_of([&] {
      is_yolo(image) ? read_yolo_labels(source, classes, image) : read_voc_labels(source, image);
    });
  });

  BoxDatasetBuilder lister(source, set.root, classes.names);
  for (ImageLabels& image : images) lister.add(std::move(image));
  return lister.finish();
}

}  // namespace

DatasetFormat label_files_format() {
  return {.matches =
              [](const DatasetSource& source) {
                return source.labels == Labels::kBoxes && source.files.exists(source.path);
              },
          .open = open_box_dataset,
          .list =
              [](const DatasetSource& source) {
                if (!source.files.is_folder(source.path) &&
                    lowercase(source.path.extension().string()) != ".txt") {
                  source.config.refuse_key(
                      source.key(), "is ", source.path,
                      ", but detection reads a folder of images with YOLO or VOC labels, a .txt "
                      "list of such images, a data.yaml, or COCO's JSON");
                }
                return list_label_files(source);
              }};
}

}  // namespace cairn
