#pragma once

#include <cstdint>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

/// An array of unsigned bytes in MNIST's IDX format.
struct IdxArray {
  std::vector<int64_t> shape;
  std::vector<uint8_t> values;
};

/// Reads a whole file, gzipped or not. It takes up to four dimensions and 16 GiB of values.
IdxArray read_idx(FileSystem& files, const Path& path);

}  // namespace cairn
