#pragma once

namespace cairn {

/// The release, as in "0.1.0".
const char* version();

}  // namespace cairn
