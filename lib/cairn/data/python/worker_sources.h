#pragma once

#include "cairn/core/json.h"

// The files of `worker`, which are compiled into the program so that any Python can run them.
namespace cairn {

/// Returns the script that a worker starts with.
const char* worker_script();
/// Returns the source of each module by its name, in the order in which they are to be imported.
Json worker_modules();

}  // namespace cairn
