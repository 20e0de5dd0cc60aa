#pragma once

#include "cairn/data/sampler.h"

// The order of a dataset that is read in blocks, as shards are.
//
// Each epoch shuffles the blocks, and deals the result out to a few lanes. A lane fills the same
// columns of every global batch, so a rank needs only the blocks of the lanes that its
// micro-batches reach into. A lane is cut into windows of some blocks, and the samples of each
// window are shuffled. All of this follows from the seed, the epoch and the global batch, and none
// of it from the ranks. Runs under way depend on every number here.
namespace cairn {

struct ShuffleShape {
  /// With far fewer, shards that are sorted by class train clearly worse.
  static constexpr int64_t kBlocksInLane = 64;

  /// The data must have blocks.
  ShuffleShape(const Config& config, const Dataset& data);

  /// Whether all blocks are kept in memory. The order is then that of loose files.
  bool is_whole = false;
  int64_t lanes = 1;
  int64_t lane_window_bytes = 0;
  /// How many blocks of the mean size all lanes' windows hold.
  int64_t mixed_blocks = 0;
  /// What a rank keeps if it reads all lanes: their windows, and those that follow.
  int64_t kept_bytes = 0;
};

std::unique_ptr<Sampler> make_block_shuffle(const Config& config, const Dataset& data);

}  // namespace cairn
