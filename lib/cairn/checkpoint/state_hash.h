#pragma once

#include <string>
#include <vector>

#include "cairn/checkpoint/state.h"
#include "cairn/dist/process_group.h"

// All ranks apply the same update to the same state, so a difference between them means that some
// memory, processor or link has made an error.
namespace cairn {

inline constexpr const char* kAdviceOnDisagreement =
    "; suspect faulty memory or a faulty link, and resume from the last checkpoint";

/// Returns the tensors that every rank holds.
NamedTensors replicas_in(const Stateful& part);

/// A hash of every bit that a checkpoint would hold, but for the sharded tensors. A device sums
/// the words of its own tensors for it, so that those need not travel.
std::string hash_state(const StateList& state);

/// Compares a hash of the state with those of the other ranks, which must all call it. Returns ""
/// if all are equal, and otherwise a description that names the odd ranks and their hosts.
std::string find_disagreement(ProcessGroup& group, const std::string& own_hash);

}  // namespace cairn
