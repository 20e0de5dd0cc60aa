#pragma once

#include <memory>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

// A log on storage that takes only whole files goes on in parts: NAME, NAME.00002 and so on.

struct FilePart {
  Path path;
  uint64_t bytes = 0;
};

/// Returns the path of the part that has this many before it.
Path path_of_part(const Path& file, size_t place);

/// Returns the parts in their order, up to the first that is missing.
std::vector<FilePart> parts_of(FileSystem& files, const Path& file);

/// Opens all parts as one file, which is empty if there are none. Only one thread may read it.
std::unique_ptr<ReadableFile> open_parts(FileSystem& files, const Path& file);

/// Removes all but the first `count` parts, from the last one back.
void keep_parts(FileSystem& files, const Path& file, size_t count);

}  // namespace cairn
