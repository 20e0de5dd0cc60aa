#pragma once

#include <array>

#include "cairn/core/findings.h"
#include "cairn/data/dataset.h"

namespace cairn {

/// Such as ".git", or what a Mac or a NAS leaves in folders.
bool is_hidden(const std::string& name);

/// Returns what `info` does, but takes a path that is too long for one that is missing.
FileInfo info_if_possible(FileSystem& files, const Path& path);

/// Returns what follows the last dot of a file's name, in lower case.
std::string extension_of(std::string_view name);

/// Whether the name is that of an image format which is usually not compressed.
bool keeps_length_when_edited(std::string_view name);

/// Returns the place of the file's extension in `data.extensions`, if it is there.
std::optional<size_t> rank_of_extension(const DataConfig& data, std::string_view name);

/// Returns "train", "val" or "test" for the usual names of those splits, and otherwise "".
std::string_view split_named(std::string_view name);

/// Whether the name is a usual one for a folder of images that has their labels beside it.
bool is_images_folder(std::string_view name);

/// The usual names of the folders beside it, in the order in which they are tried.
inline constexpr std::array kMaskFolders{"masks", "annotations", "labels", "SegmentationClass",
                                         "Masks", "Annotations", "Labels"};
inline constexpr std::array kBoxFolders{"labels", "Annotations", "annotations", "annots", "Labels"};

/// The image files in a folder and in those below it, going by `data.extensions`.
class ImageListing {
 public:
  ImageListing() = default;
  /// `folder` and the paths found start from `source.path`. "" is that itself.
  ImageListing(const DatasetSource& source, const std::string& folder);

  bool empty() const { return files_.empty(); }
  /// About what they take in a packed `FileList`.
  size_t packed_bytes() const { return paths_.size() + 12 * files_.size(); }
  void for_each(const std::function<void(std::string_view path, ListedFile file)>& use) const;

  /// Other files than images, and a few of their paths.
  int64_t passed_over = 0;
  std::vector<std::string> first_passed_over;
  /// Those of them that are not text, as labels and notes are.
  Findings other_formats;
  /// Those of them that are named as images of a format which Cairn does not read.
  Findings unreadable;

 private:
  void collect(const DatasetSource& source, const std::string& folder, int depth);

  std::string paths_;  ///< Each with a zero after it.
  std::vector<ListedFile> files_;
};

/// Lists the images. It refuses a folder that has none, and warns of files in other formats.
ImageListing list_some_images(const DatasetSource& source, const std::string& folder);

/// Returns the folder in which what has been learnt of a dataset is kept for all runs.
Path index_folder(const DataConfig& data);

/// More than there are cores, since on a network disk they mostly wait.
int64_t listing_threads();

}  // namespace cairn
