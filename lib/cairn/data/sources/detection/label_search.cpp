#include <algorithm>
#include <utility>

#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/detection/label_files.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

/// Lists of images, names of classes and notes lie among label files.
bool looks_like_labels(const std::string& name) {
  const std::string extension = extension_of(name);
  const std::string stem = lowercase(name.substr(0, name.find('.')));
  const bool is_list =
      !split_named(stem).empty() && stem.find_first_of("0123456789") == std::string::npos;
  return (extension == "txt" || extension == "xml" || extension == "json") && !is_hidden(name) &&
         !is_list && !name.starts_with('_') && stem != "classes" && stem != "readme" &&
         stem != "license" && stem != "notes";
}

class LabelSearch {
 public:
  LabelSearch(const DatasetSource& source, Path root, std::optional<Path> other_folder)
      : source_(source), root_(std::move(root)), other_folder_(std::move(other_folder)) {
    const DataConfig& data = source.config.data;
    named_folder_ = source.is_training() ? data.labels : data.val_labels;
    if (named_folder_ && !source.files.is_folder(*named_folder_)) {
      source.config.refuse_key(source.labels_key(), "is ", *named_folder_,
                               ", which is not a folder");
    }
  }

  void find(ImageLabels& image) {
    const Path path = root_ / image.path;
    for (const Path& folder : folders_for(path.parent_path(), Path(image.path).parent_path())) {
      std::map<std::string, bool>& is_used = listing_of(folder);
      for (const char* extension : {".xml", ".txt"}) {
        const auto found = is_used.find(path.stem().string() + extension);
        if (found == is_used.end()) continue;
        const bool was_used = std::exchange(found->second, true);
        if (image.file.empty()) {
          image.file = folder / found->first;
          if (was_used) shared_.add(image.file);
        } else if (source_.files.resolve(image.file) !=
                       source_.files.resolve(folder / found->first) &&
                   read_labels(image.file) != read_labels(folder / found->first)) {
          rivals_.add(image.file, " and ", folder / found->first);
        }
      }
    }
    if (image.file.empty()) unlabelled_.add(path);
  }

  int64_t unlabelled() const { return unlabelled_.count(); }

  void report(int64_t images) const {
    const std::string key = source_.labels_key();
    const bool is_under_way = source_.is_under_way();
    rivals_.doubt(is_under_way, "some images have two label files that differ",
                  "remove one, or set " + key + " to the right folder");
    shared_.doubt(is_under_way, "these label files serve more than one image",
                  "give each image a name of its own, and list it once");
    unlabelled_.warn(
        cat(counted(unlabelled(), "image has", "images have"), " no label file, and so no boxes"),
        "an empty file confirms that, and " + key + " can name the labels' folder");
    if (unlabelled() == 0 && !source_.files.is_folder(source_.path)) return;
    Findings unused;
    for (const auto& [folder, names] : listings_) {
      for (const auto& [name, is_used] : names) {
        if (!is_used && looks_like_labels(name)) unused.add(folder / name);
      }
    }
    const char* remedy = "the labels of a.jpg must be called a.txt or a.xml";
    if (std::min(unlabelled(), unused.count()) > std::max<int64_t>(images / 100, 1)) {
      unused.doubt(is_under_way,
                   cat(unlabelled(), " images have no label file, while no image uses these"),
                   remedy);
    } else {
      unused.warn("no image uses these label files", remedy);
    }
  }

 private:
  std::string read_labels(const Path& path) const {
    return read_start(*source_.files.open(path), kMaxLabelFileBytes);
  }

  /// Beside the images, or with another name in the place of a folder of images above them.
  std::vector<Path> folders_for(const Path& images, const Path& within_root) const {
    std::vector<Path> tops;
    for (Path above = images; above.has_relative_path(); above = above.parent_path()) {
      if (is_images_folder(above.filename().native())) tops.push_back(above);
    }
    const auto below = [](const Path& folder, const Path& part) {
      return part.empty() || part == "." ? folder : folder / part;
    };
    if (named_folder_) {
      std::vector<Path> folders;
      if (within_root.is_relative()) folders.push_back(below(*named_folder_, within_root));
      for (const Path& top : tops) {
        folders.push_back(below(*named_folder_, images.lexically_relative(top)));
      }
      folders.push_back(*named_folder_);
      const auto first = std::ranges::find_if(
          folders, [this](const Path& one) { return !listing_of(one).empty(); });
      return {first == folders.end() ? *named_folder_ : *first};
    }
    std::vector folders{images};
    if (other_folder_) folders.push_back(*other_folder_);
    for (const Path& top : tops) {
      for (const char* name : kBoxFolders) {
        folders.push_back(below(top.parent_path() / name, images.lexically_relative(top)));
      }
    }
    return folders;
  }

  std::map<std::string, bool>& listing_of(const Path& folder) const {
    const auto [listing, is_new] = listings_.try_emplace(folder);
    if (is_new && info_if_possible(source_.files, folder).kind == FileInfo::Kind::kFolder) {
      for (const std::string& name : source_.files.list(folder)) {
        if (!rank_of_extension(source_.config.data, name)) listing->second.emplace(name, false);
      }
    }
    return listing->second;
  }

  const DatasetSource& source_;
  Path root_;
  std::optional<Path> other_folder_;
  std::optional<Path> named_folder_;
  /// The files of each folder that was looked in, and whether an image has used them.
  mutable std::map<Path, std::map<std::string, bool>> listings_;
  Findings rivals_;
  Findings shared_;
  Findings unlabelled_;
};

}  // namespace

void find_label_files(const DatasetSource& source, const Path& root,
                      const std::optional<Path>& other_folder, std::vector<ImageLabels>& images) {
  LabelSearch search(source, root, other_folder);
  for (ImageLabels& image : images) {
    if (image.problem.empty()) search.find(image);
  }
  if (search.unlabelled() == std::ssize(images) && !source.is_part) {
    refuse(source.path, " has no labels: for images/1.jpg they are in labels/1.txt, in ",
           "Annotations/1.xml or beside the image; set ", source.labels_key(),
           " to another folder of them, or for COCO name the JSON file");
  }
  search.report(std::ssize(images));
}

}  // namespace cairn
