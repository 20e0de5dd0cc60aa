#include "cairn/kernels/avx2/tiles.h"

#include "cairn/kernels/avx2/vectors.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's functions would be shared with other files
namespace cairn::avx2 {
namespace {

/// Applies `line`, which makes `To` values of `From`, to each row of a square and then each column.
template <int64_t From, int64_t To, class Read, class Line, class Write>
void transform_square(int64_t channels, const Read& read, const Line& line, const Write& write) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Floats across[From][To];
    Floats in[From];
    Floats out[To];
    for (int64_t y = 0; y < From; ++y) {
      for (int64_t x = 0; x < From; ++x) in[x] = load(read(y * From + x) + c);
      line(in, across[y]);
    }
    for (int64_t x = 0; x < To; ++x) {
      for (int64_t y = 0; y < From; ++y) in[y] = across[y][x];
      line(in, out);
      for (int64_t y = 0; y < To; ++y) store(write(y * To + x) + c, out[y]);
    }
  }
}

}  // namespace

void tile_from_patch(const float* const* pixels, int64_t channels, float* tile) {
  transform_square<4, 4>(
      channels, [=](int64_t i) { return pixels[i]; },
      [](const Floats* in, Floats* out) {
        out[0] = in[0] - in[2];
        out[1] = in[1] + in[2];
        out[2] = in[2] - in[1];
        out[3] = in[1] - in[3];
      },
      [=](int64_t i) { return tile + i * channels; });
}

void tile_from_block(const float* const* pixels, int64_t channels, float* tile) {
  transform_square<2, 4>(
      channels, [=](int64_t i) { return pixels[i]; },
      [](const Floats* in, Floats* out) {
        out[0] = in[0];
        out[1] = in[0] + in[1];
        out[2] = in[0] - in[1];
        out[3] = -in[1];
      },
      [=](int64_t i) { return tile + i * channels; });
}

void block_from_tile(const float* tile, int64_t channels, float* const* pixels) {
  transform_square<4, 2>(
      channels, [=](int64_t i) { return tile + i * channels; },
      [](const Floats* in, Floats* out) {
        out[0] = in[0] + in[1] + in[2];
        out[1] = in[1] - in[2] - in[3];
      },
      [=](int64_t i) { return pixels[i]; });
}

}  // namespace cairn::avx2
// NOLINTEND(modernize-avoid-c-arrays)
