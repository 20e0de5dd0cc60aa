#pragma once

#include "cairn/data/sampler.h"

namespace cairn {

/// Returns a sampler that draws each class equally often. Within a class it goes through all
/// samples before it repeats one.
std::unique_ptr<Sampler> make_balanced_sampler(const Config& config, const Dataset& data);

}  // namespace cairn
