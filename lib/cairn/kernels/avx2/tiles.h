#pragma once

#include <cstdint>

// The transforms of Winograd's F(2x2, 3x3), as Lavin and Gray give them. A tile is 16 rows of
// `channels` floats, and pixels are listed row by row.
namespace cairn::avx2 {

/// B' d B, for the 4x4 pixels that 2x2 outputs see.
void tile_from_patch(const float* const* pixels, int64_t channels, float* tile);

/// A g A', for the gradients of 2x2 outputs.
void tile_from_block(const float* const* pixels, int64_t channels, float* tile);

/// A' m A, which gives 2x2 outputs.
void block_from_tile(const float* tile, int64_t channels, float* const* pixels);

}  // namespace cairn::avx2
