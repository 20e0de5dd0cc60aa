#pragma once

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

// The file of a model that was written in Python, which `model.script` names.
namespace cairn {

/// The values of `model.name` for such a model.
inline constexpr const char* kTorchScriptName = "torchscript";
inline constexpr const char* kExportedName = "exported";

/// For a config that is stored data. The files that it names then do not count as named by the
/// user, which TorchScript and Python must be.
void distrust_code(Config& config);

/// Refuses TorchScript that the user has not named.
void require_named_if_code(const Config& config);

/// Returns the checksum of the file. It refuses `model.script` if that names none.
std::string hash_model_file(const Config& config);

/// Returns the file's path. It refuses a file that does not have `model.script_hash`.
Path checked_model_file(const Config& config);

/// Returns the path that the file's copy has in the folder of a run or an export.
Path kept_model_file(const Path& folder, const Config& config);

/// Puts a copy of the file into the folder of a run or an export, unless it has one or the model is
/// not from a file.
void keep_model_file(FileSystem& files, const Config& config, const Path& folder);

/// For the config of a run or an export in that folder. It points `model.script` at that copy, if
/// the file that it names is gone or has changed.
void recover_model_file(FileSystem& files, Config& config, const Path& folder);

/// Says what is wrong with the copy in that folder. It is empty if that is sound, or if the model
/// is built in.
std::string find_damage_in_model_file(FileSystem& files, const Config& config, const Path& folder);

}  // namespace cairn
