#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cairn/config/config.h"
#include "cairn/formats/image.h"

namespace cairn {

using ClassList = std::vector<std::string>;

/// Labelled images in a fixed order. Reading is safe from several threads.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual Image image(int64_t index) const = 0;
  /// An index into `classes()`.
  virtual int64_t label(int64_t index) const = 0;
  virtual const ClassList& classes() const = 0;

  /// Differs if the data does, but not if it only moved.
  virtual std::string fingerprint() const = 0;

  /// The short side of the images, if the format makes them all alike.
  virtual std::optional<int64_t> native_size() const { return std::nullopt; }
};

// In these three, labels follow `classes`, and another class is refused. If it is empty, the
// classes are those of the data.

/// A folder with a folder of images for each class.
std::unique_ptr<Dataset> open_folder_dataset(FileSystem& files, const Path& root,
                                             ClassList classes);

/// An IDX file of images. The labels are in the file with "labels" for "images" in its name.
std::unique_ptr<Dataset> open_idx_dataset(FileSystem& files, const Path& images, ClassList classes);

/// The format follows from `path`, which is the value of `key`.
std::unique_ptr<Dataset> open_dataset(FileSystem& files, const Config& config,
                                      const std::string& key, const Path& path, ClassList classes);

/// For each of the classes `found` in `source`, its index in `classes`.
std::vector<int64_t> map_classes(const ClassList& found, const ClassList& classes,
                                 const Path& source);

}  // namespace cairn
