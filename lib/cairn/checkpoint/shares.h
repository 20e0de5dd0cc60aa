#pragma once

#include "cairn/checkpoint/manifest.h"
#include "cairn/checkpoint/state.h"
#include "cairn/core/file_system.h"
#include "cairn/dist/process_group.h"

// How the ranks write a checkpoint's tensor files together. Each rank that sees the folder writes
// and hashes the blocks that lie within its share. Rank 0 then writes all that is left, and asks
// the others for the bytes that it lacks. These calls may run on any thread beside training's
// collectives.
namespace cairn {

/// The ranks that take part in one save. By default, rank 0 is alone and has the whole state.
struct SavingRanks {
  const ProcessGroup* group = nullptr;
  /// That of `Savers`.
  int count = 1;
  /// Each save has its own, so that a later one can overtake one that hangs.
  int tag = 0;
  /// Without it, the others only send their bytes.
  bool all_write = true;

  Line line_to(int rank) const { return group->line({.rank = rank, .tag = tag}); }
};

struct WrittenFiles {
  std::map<std::string, FileRecord> records;
  std::vector<int> writers{0};
};

/// For rank 0. The files have been synced on return, by all who wrote them.
WrittenFiles write_tensor_files(FileSystem& files, const Path& folder, int64_t step,
                                const StateList& state, const SavingRanks& ranks);

/// For rank 0, once for each save, whatever has become of that. It ends the others' `serve_share`.
void dismiss_savers(const SavingRanks& ranks);

/// For the other ranks. Does what rank 0 asks for, until it is dismissed.
void serve_share(FileSystem& files, const StateList& state, const SavingRanks& ranks);

/// For a save after an error, which may not have reached all ranks. It throws `LostContact` unless
/// they all call it within seconds, with the same step.
void meet_savers(const SavingRanks& ranks, int64_t step);

}  // namespace cairn
