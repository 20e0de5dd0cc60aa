#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cairn/core/json.h"

namespace cairn {

// The only code that knows what earlier releases stored. All else sees today's format.
//
// A change to the keys or to the fields of a manifest needs a step here, so that every stored run
// keeps its settings. The first change after a release also raises the version.

inline constexpr int kFormatVersion = 2;

/// The first line of the config.yaml that a run writes.
inline constexpr std::string_view kStoredConfigHeading =
    "# Written by Cairn at each start of this run.\n";

/// Brings a manifest of any version up to `kFormatVersion`, but for the field that has that number.
/// Returns what the user must be told on resuming it. It throws a `Json::exception` if the manifest
/// lacks what its own version had.
std::vector<std::string> migrate_manifest(Json& manifest);

/// Does the same for the config.json of an export.
void migrate_export(Json& description);

/// Returns today's name for a key in a run's config.yaml, or nothing if the key is gone.
std::optional<std::string> migrate_key_name(const std::string& name);

}  // namespace cairn
