#pragma once

#include <optional>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/config/config.h"
#include "cairn/data/dataset.h"
#include "cairn/setup/requests.h"

// A config is resolved in three stages, in the order of this file. Each stage returns a new config,
// and nothing changes the config after the last stage.
//
//  1. `load_config` or `finish_config` reads what the user wrote, and refuses what is wrong.
//  2. `resolve_for_run` takes what the checkpoint or the pretrained weights decide.
//  3. `resolve_for_data` takes what the training data decides.
namespace cairn {

/// Reads the source's file, if it has one, and applies its overrides.
Config read_given_config(FileSystem& files, const ConfigSource& source);

/// Passes what `read_given_config` returns to `finish_config`.
Config load_config(FileSystem& files, const ConfigSource& source);

/// Applies the overrides, fills in the defaults of the optimizer and the model, and refuses
/// everything that can be refused without seeing the data. Errors name `source`.
Config finish_config(Config config, const std::vector<std::string>& overrides,
                     const std::string& source);

/// Returns the overrides, after some that undo a run's choice of devices and memory. That choice
/// was made for the machine on which it trained.
std::vector<std::string> on_this_machine(const std::vector<std::string>& overrides);

/// Gives the keys that are still `auto` the checkpoint's values. A new run gets their
/// defaults instead, and the preprocessing that `model.weights` was published with.
Config resolve_for_run(FileSystem& files, Config config,
                       const std::optional<Checkpoint>& checkpoint);

/// Does the same for a command that starts no run, and so does not look at `model.weights`.
Config resolve_defaults(Config config);

/// Has the task settle the model's input. `train` is null for a model that is already trained.
Config resolve_for_data(Config config, const Dataset* train);

/// Returns the checkpoint's config, with the run's own copy of a model from Python if the original
/// is lost.
Config usable_config(FileSystem& files, const Checkpoint& checkpoint);

/// Gives a new run the batch and the length that its task has for so many samples, unless they are
/// set.
void take_usual_run(Config& config, int64_t samples);

}  // namespace cairn
