#pragma once

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/config/config.h"

// What the weights that a run starts from bring along.
namespace cairn {

/// Gives the keys that the user has not set the values with which `model.weights` or the model's
/// own file was trained, as far as the source records them. It refuses weights of another
/// architecture, and those whose normalisation it cannot tell.
void take_settings_of_weights(FileSystem& files, Config& config);

/// Takes the same keys from a config in which they are resolved. `origin` names it.
void take_settings_from(Config& config, const Config& trained, const std::string& origin);

/// Gives `model.weights_hash` its value. With the `saved` config of a run that is under way, that
/// stays the run's own unless `model.weights` now names other weights that exist.
void identify_weights(FileSystem& files, Config& config, const Config* saved);

/// Returns the names of the classes that the weights' head is for. It is empty if they are unknown.
std::vector<std::string> classes_of_weights(FileSystem& files, const std::string& source);

/// Whether `source` is a run's `best`, and the EMA earned that place.
bool is_best_by_ema(const std::string& source, const Checkpoint& checkpoint);

}  // namespace cairn
