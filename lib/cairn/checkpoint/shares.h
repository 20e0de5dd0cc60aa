#pragma once

#include "cairn/checkpoint/state.h"
#include "cairn/dist/process_group.h"

// How a sharded state reaches rank 0, which writes it. Rank 0 asks for one tensor at a time, and
// its owner sends it in bounded pieces. These calls may run on any thread beside training's
// collectives. Each save has a `tag` of its own, so a later one can overtake one that hangs.
namespace cairn {

/// For rank 0. Returns the parts with a `fetch` that asks the owners.
StateList fetching_shares(ProcessGroup& group, int tag, StateList state);

/// For rank 0, once for each save, whatever has become of that. It ends the others' `serve_share`.
void dismiss_owners(ProcessGroup& group, int tag);

/// For the other ranks. Sends rank 0 each tensor that it asks for, until it is dismissed.
void serve_share(ProcessGroup& group, int tag, const StateList& state);

/// For a save after an error, which may not have reached all ranks. It throws `LostContact` unless
/// they all call it within seconds, with the same step.
void meet_owners(ProcessGroup& group, int tag, int64_t step);

}  // namespace cairn
