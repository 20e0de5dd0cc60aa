#pragma once

#include "cairn/interpreter/program.h"

namespace cairn {

/// Makes the modules of a training program for which `trains` is false run as in validation: their
/// normalisations use the running statistics, nothing is dropped, and no buffer changes.
void freeze_modules(Program& program, const std::function<bool(const std::string&)>& trains);

/// Returns the names of the program's state that anything reads but a linear layer in the run's own
/// precision.
std::vector<std::string> state_outside_linear_layers(const Program& program);

/// Puts Cairn's kernels in where the program has their patterns, and lets its images be
/// channels-last. The program must not depend on strides. Its results then differ in their rounding
/// at most.
void fuse_kernels(Program& program);

/// The part of that for LayerNorms, linear layers, their GELUs and attention.
void fuse_token_kernels(Program& program);

}  // namespace cairn
