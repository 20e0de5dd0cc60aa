#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/config/config.h"
#include "cairn/device/device.h"
#include "cairn/launch/dist_env.h"

namespace cairn {

/// Records that cuDNN has taken other kernels for want of memory. Returns whether that is news.
bool note_kernel_fallback(Layout& layout);

/// What this rank would have as the layout. Where the config says `auto`, the `saved` values are
/// used again.
Layout choose_layout(const Config& config, const DistEnv& env, const Device& device,
                     const std::optional<Layout>& saved);

}  // namespace cairn
