#include <algorithm>

#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/targets.h"

namespace cairn {
namespace {

/// Returns the label of each folder. `data.class_names` may replace the classes, which are their
/// names.
std::vector<int64_t> follow_class_file(const DatasetSource& source, ClassList& classes) {
  ClassList found = classes;
  if (source.class_names) {
    const ClassFile file = read_named_class_file(source);
    if (source.run_classes.value_or(file.names) == file.names) {
      for (std::string& name : found) {
        if (std::ranges::count(file.names, name) == 0) {
          name = file.name_of(name, source.path / name);
        }
      }
      classes = file.names;
    }
  }
  return map_classes(found, classes, source.path);
}

std::string list_class_folders(const DatasetSource& source) {
  ClassList names = source.files.list(source.path);
  std::erase_if(names, is_hidden);
  sort_naturally(names);
  std::vector<ImageListing> folders(names.size());
  for_each_in_parallel(std::ssize(names), listing_threads(), [&](int64_t i) {
    folders[static_cast<size_t>(i)] = ImageListing(source, names[static_cast<size_t>(i)]);
  });

  ClassList classes;
  std::vector<std::string> examples;
  int64_t passed_over = 0;
  size_t bytes = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const ImageListing& folder = folders[i];
    examples.insert(examples.end(), folder.first_passed_over.begin(),
                    folder.first_passed_over.end());
    passed_over += folder.passed_over + (folder.empty() ? 1 : 0);
    bytes += folder.packed_bytes();
    if (!folder.empty() && !is_utf8(names[i])) {
      refuse(source.path / names[i], ": a class's name must be UTF-8; rename the folder");
    }
    if (folder.empty()) {
      folder.unreadable.doubt(
          source.is_under_way(),
          cat(source.path / names[i], " has only images that Cairn cannot read"),
          "convert them to JPEG or PNG, or move the folder away");
    }
    (folder.empty() ? examples : classes).push_back(names[i]);
  }
  const std::string extensions = join(source.config.data.extensions.value(), ", ");
  if (classes.empty() && std::ranges::count(names, "dataset_info.json") +
                                 std::ranges::count(names, "dataset_dict.json") >
                             0) {
    refuse(source.path,
           " has Arrow files from Hugging Face's save_to_disk; write them as Parquet with the "
           "dataset's to_parquet");
  }
  if (classes.empty()) {
    refuse(source.path, " has no class folders with images (", extensions, "), as in ",
           source.path / "cat/1.jpg",
           "; for a table or an IDX file, name the file, and for shards their own folder");
  }
  if (passed_over > 0) {
    examples.resize(std::min<size_t>(examples.size(), 5));
    log::warn(source.path, ": passing over ", counted(passed_over, "entry", "entries"),
              ", since only images (", extensions,
              ") in class folders count: ", join(examples, ", "),
              passed_over > std::ssize(examples) ? " and more" : "");
  }

  const std::vector<int64_t> labels = follow_class_file(source, classes);
  std::string packed = FileList::pack_classes(classes);
  packed.reserve(packed.size() + bytes);
  size_t label = 0;
  for (ImageListing& entry : folders) {
    const ImageListing folder = std::move(entry);
    folder.for_each([&](std::string_view path, ListedFile file) {
      FileList::pack_file(packed, path, file, static_cast<size_t>(labels.at(label)));
    });
    if (!folder.empty()) ++label;
  }
  return packed;
}

/// For a task without labels, the images may lie anywhere in the folder.
std::string list_unlabelled(const DatasetSource& source) {
  std::string packed = FileList::pack_classes({"images"});
  list_some_images(source, "").for_each([&packed](std::string_view path, ListedFile file) {
    FileList::pack_file(packed, path, file, 0);
  });
  return packed;
}

}  // namespace

DatasetFormat class_folders_format() {
  return {
      .matches = [](const DatasetSource& source) { return source.files.is_folder(source.path); },
      .open =
          [](const DatasetSource& source, std::string listing) {
            return open_file_dataset(source, source.path, std::move(listing));
          },
      .list =
          [](const DatasetSource& source) {
            if (!source.is_part) {
              refuse_unless_default(source.config, {source.images_key(), source.labels_key()},
                                    "a folder of images");
            }
            if (source.wants_numbers()) refuse_without_targets(source);
            return source.labels == Labels::kNone ? list_unlabelled(source)
                                                  : list_class_folders(source);
          }};
}

}  // namespace cairn
