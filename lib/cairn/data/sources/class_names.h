#pragma once

#include "cairn/data/dataset.h"

// Files that name the classes of labels that are numbers.
namespace cairn {

inline constexpr uint64_t kMaxLabelFileBytes = uint64_t{16} << 20U;
inline constexpr int64_t kMaxNumberedClasses = 100'000;

struct ClassFile {
  Path path;
  ClassList names;
  /// How many numbers follow each box for its keypoints, by a YAML file's `kpt_shape`.
  std::optional<size_t> keypoint_numbers;
  /// The `nc` of a YAML file that has no names.
  size_t count = 0;

  /// Returns the name of the class with that number or name, or refuses the label. `place` is where
  /// it is.
  const std::string& name_of(std::string_view label, const std::string& place) const;
};

/// Reads the `names` of a YAML file, or any other file's lines. It may find none.
ClassFile read_class_file(const DatasetSource& source, const Path& path);

/// Reads the file that `source.class_names` gives, which must have names.
ClassFile read_named_class_file(const DatasetSource& source);

/// Reads that file if there is one. Otherwise it takes the first YAML file, classes.txt, .names or
/// .labels file with names that the folders have, and doubts it if a later one disagrees. Without
/// any, a YAML file's `nc` gives numbers for names.
ClassFile find_class_file(const DatasetSource& source, const std::vector<Path>& folders);

}  // namespace cairn
