#pragma once

#include <set>

#include "cairn/interpreter/program.h"

namespace cairn {

/// A run of steps that takes one activation and leaves one, for activation checkpointing.
struct Segment {
  size_t first = 0;  ///< The indices of its steps.
  size_t end = 0;
  size_t input = 0;  ///< Slots.
  size_t output = 0;
};

/// Cuts a program with one input wherever only one activation is in use, as it is between two
/// residual blocks. The steps after the last cut are in no segment. `parameters` are the slots of
/// those that get gradients.
std::vector<Segment> find_segments(const Program& program, const std::set<size_t>& parameters);

}  // namespace cairn
