#pragma once

#include "cairn/interpreter/program.h"

namespace cairn {

/// Finds the node's operator, and puts the arguments in its order. It throws `Error` for one that
/// this LibTorch lacks, or that a model may not call.
Step make_step(const GraphNode& node);

/// Returns one of Python's functions on numbers, such as "_operator.mul", or null.
Step::Kernel find_scalar_function(const std::string& target, size_t arguments);

}  // namespace cairn
