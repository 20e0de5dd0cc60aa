#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

/// An array of numbers.
struct Hdf5Array {
  std::string name;  ///< From the file's root, with a slash before each part.
  std::vector<int64_t> shape;
  bool is_float = false;
  bool is_unsigned_16 = false;
};

/// Reading is safe from several threads, which take turns. The library does its own I/O, past
/// `FileSystem`.
class Hdf5File {
 public:
  virtual ~Hdf5File() = default;

  /// The array of that name, or all within the group of that name. "" is the root.
  virtual std::vector<Hdf5Array> arrays(const std::string& name) = 0;

  /// One slice along the first axis. Throws `BadImage` if it is damaged.
  virtual std::vector<float> read(const Hdf5Array& array, int64_t index) = 0;
};

std::unique_ptr<Hdf5File> open_hdf5(const Path& path);

}  // namespace cairn
