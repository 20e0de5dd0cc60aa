#pragma once

#include <map>

#include "cairn/core/json.h"

namespace cairn {

/// What a recipe depends on.
struct DataFacts {
  std::string task;
  /// Those that are trained on.
  int64_t samples = 0;
  /// The usual lengths of the images' sides.
  int64_t shorter_side = 0;
  int64_t longer_side = 0;
};

struct StarterConfig {
  /// Values by the keys' whole names.
  Json keys = Json::object();
  /// What a newcomer should know, by the names of sections.
  std::map<std::string, std::string> comments;
};

/// Chooses a model and settings that learn such data well in a short time.
StarterConfig starter_config(const DataFacts& data);

}  // namespace cairn
