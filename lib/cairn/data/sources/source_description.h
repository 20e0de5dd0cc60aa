#pragma once

#include "cairn/data/dataset.h"

// Files that say where a dataset's splits are: Ultralytics' data.yaml, and Darknet's .data.
namespace cairn {

bool is_source_description(FileSystem& files, const Path& path);

/// Whether the file names data for validation.
bool describes_validation(FileSystem& files, const Config& config, const Path& path);

/// Returns the source that the file at `source.path` names for the source's split.
DatasetSource follow_description(const DatasetSource& source);

}  // namespace cairn
