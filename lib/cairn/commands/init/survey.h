#pragma once

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// How a dataset is laid out, as far as its files' names tell.
struct DataSurvey {
  /// The tasks that it may be for, with the likeliest first.
  std::vector<std::string> tasks;
  /// They begin with the path as it was given.
  Path train;
  std::optional<Path> val;
};

/// It never chooses test data.
DataSurvey survey_data(FileSystem& files, const Path& given);

}  // namespace cairn
