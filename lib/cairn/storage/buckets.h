#pragma once

#include "cairn/core/file_system.h"

namespace cairn {

/// Returns the file system of all paths that begin with `s3://`, or refuses if this build has none.
///
/// A folder exists as long as an object is below it. There are no links and no renames, and every
/// lock is granted. A file is uploaded whole by each `sync`, which fails if somebody else has
/// written the object since the file was opened or last synced, unless the store lacks conditional
/// writes.
FileSystem& bucket_file_system();

}  // namespace cairn
