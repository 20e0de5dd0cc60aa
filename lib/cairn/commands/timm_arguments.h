#pragma once

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// Returns the arguments of timm's train.py, with timm's defaults for those that are missing.
/// `origin` is for errors.
Json with_timm_defaults(const Json& args, const std::string& origin);

/// Returns the config that means what those arguments do. It refuses any that Cairn lacks, unless
/// the run is to go on `without` it and the settings whose meaning depends on it.
Config config_from_timm(FileSystem& files, const Json& args, const std::string& origin,
                        const std::vector<std::string>& without);

/// Gives the keys of the preprocessing that are not set the values that timm takes from the model's
/// name.
void take_timm_preprocessing(FileSystem& files, Config& config, const Json& args);

/// Reads the arguments in the args.yaml that timm writes beside its checkpoints.
Json read_timm_arguments(FileSystem& files, const Path& path);

/// Gives `optimizer.lr` the value that timm would work out from the global batch, if it has none.
void scale_timm_rate(Config& config, const Json& args);

}  // namespace cairn
