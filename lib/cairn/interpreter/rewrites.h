#pragma once

#include "cairn/interpreter/program.h"

namespace cairn {

/// Makes the modules of a training program for which `trains` is false run as in validation: their
/// normalisations use the running statistics, nothing is dropped, and no buffer changes.
void freeze_modules(Program& program, const std::function<bool(const std::string&)>& trains);

/// Puts Cairn's kernels in where the program has their patterns, and lets its images be
/// channels-last. The program must not depend on strides. Its results then differ in their rounding
/// at most.
void fuse_kernels(Program& program);

}  // namespace cairn
