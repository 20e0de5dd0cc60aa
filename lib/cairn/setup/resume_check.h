#pragma once

#include "cairn/setup/layout.h"
#include "cairn/setup/splits.h"

namespace cairn {

/// Returns what a checkpoint says of a run with these, and what a resume compares.
RunRecord describe_run(const Config& config, const Splits& data, const Layout& layout);

/// Compares the run about to start with its checkpoint. Refuses, listing every difference, if it
/// would be another run, unless `allow_changes` and the saved state still fits. Otherwise it
/// reports what changed.
void check_resume(const Checkpoint& checkpoint, const Config& config, const Splits& data,
                  const Layout& layout, bool allow_changes);

/// Warns if as many ranks as before add their gradients in another order. This is known only once
/// the run is built.
void check_sum_order(const Checkpoint& checkpoint, const Layout& layout);

}  // namespace cairn
