#pragma once

#include "cairn/storage/s3_client.h"

namespace cairn {

/// Makes a `kPut`. This process and the carriers share the parts of a large one. A carrier that
/// fails or lags is taken off the list, and the others take its parts.
S3Response put_through(const Path& file, const S3Request& put, Carriers& carriers);

}  // namespace cairn
