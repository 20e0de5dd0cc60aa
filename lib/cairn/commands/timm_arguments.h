#pragma once

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// Returns the config that means what the arguments of timm's train.py do. It warns of those that
/// Cairn lacks, and leaves out the settings whose meaning depends on them. `origin` is for errors.
Config config_from_timm(FileSystem& files, const Json& args, const std::string& origin);

/// Reads the arguments in the args.yaml that timm writes beside its checkpoints.
Json read_timm_arguments(FileSystem& files, const Path& path);

/// Gives `optimizer.lr` the value that timm would work out from the global batch, if it has none.
void scale_timm_rate(Config& config, const Json& args);

}  // namespace cairn
