#pragma once

#include <string>
#include <vector>

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

// A model as timm publishes it: config.json beside the weights, on the hub or in a folder.
namespace cairn {

bool is_published_model(FileSystem& files, const std::string& source);

/// Its config.json. Offline and without one, the architecture follows from a name of timm's, and is
/// empty for any other. Its `pretrained_cfg` is then null.
Json describe_published(FileSystem& files, const std::string& source);

Path published_weights(FileSystem& files, const std::string& source);

/// Takes the mean, deviation, crop and filter of a config.json, for the keys that are not set and
/// that are among `task_keys`. It refuses to go without them if `pretrained_cfg` is null.
void take_preprocessing(Config& config, const Json& description, const std::string& source,
                        const std::vector<std::string>& task_keys);

/// Takes those settings from a checkpoint's config, so that a resume needs no network.
void take_preprocessing(Config& config, const Config& saved, const std::string& source,
                        const std::vector<std::string>& task_keys);

/// Returns the settings of the model itself that a config.json records.
Config config_of_published(const Json& description, const std::string& source);

/// The names in a config.json, or else the numbers.
std::vector<std::string> published_classes(const Json& description);

/// The config.json for a model that timm lacks, with the settings in Cairn's own terms.
Json describe_for_cairn(const Config& config, const std::vector<std::string>& classes);

/// The config.json for a classifier that was trained with these resolved settings.
Json describe_for_timm(const Config& config, const std::vector<std::string>& classes);

}  // namespace cairn
