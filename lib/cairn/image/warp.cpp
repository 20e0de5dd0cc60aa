#include "cairn/image/warp.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cairn/core/vectorised.h"

namespace cairn {
namespace {

/// Red, green, blue and one unused.
using WidePixel = float __attribute__((vector_size(16)));
using WholePixel = int32_t __attribute__((vector_size(16)));

constexpr int kWarpBorder = 2;

/// With its edges repeated, so that no tap needs a check.
inline __attribute__((always_inline)) std::vector<WidePixel> widened(const Image& source) {
  std::vector<WidePixel> wide(static_cast<size_t>(source.width + 2 * kWarpBorder) *
                              static_cast<size_t>(source.height + 2 * kWarpBorder));
  auto out = wide.begin();
  for (int y = -kWarpBorder; y < source.height + kWarpBorder; ++y) {
    const uint8_t* row = source.row(std::clamp(y, 0, source.height - 1));
    for (int x = -kWarpBorder; x < source.width + kWarpBorder; ++x) {
      const uint8_t* in = row + ptrdiff_t{std::clamp(x, 0, source.width - 1)} * Image::kChannels;
      *out++ = __builtin_convertvector(WholePixel{in[0], in[1], in[2], 0}, WidePixel);
    }
  }
  return wide;
}

/// Keys' cubic with a = -1, which Pillow uses for warps, at `t` past the second of four samples.
inline __attribute__((always_inline)) WidePixel cubic_weights(float t) {
  return ((WidePixel{-1, 1, -1, 1} * t + WidePixel{2, -2, 1, -1}) * t + WidePixel{-1, 0, 1, 0}) *
             t +
         WidePixel{0, 1, 0, 0};
}

inline __attribute__((always_inline)) WidePixel interpolate(const WidePixel* at, ptrdiff_t down,
                                                            float tx, float ty, Filter filter) {
  if (filter == Filter::kBilinear) {
    const WidePixel upper = at[0] + (at[1] - at[0]) * tx;
    const WidePixel lower = at[down] + (at[down + 1] - at[down]) * tx;
    return upper + (lower - upper) * ty;
  }
  const WidePixel wx = cubic_weights(tx);
  const WidePixel wy = cubic_weights(ty);
  WidePixel sum{};
  for (int row = 0; row < 4; ++row) {
    const WidePixel* in = at + (row - 1) * down;
    sum += (in[-1] * wx[0] + in[0] * wx[1] + in[1] * wx[2] + in[2] * wx[3]) * wy[row];
  }
  return sum;
}

/// The two pixels between which a place lies, and the share of the second in 256ths.
struct LinearTap {
  LinearTap(double place, int length) : is_inside(place >= 0 && place < length) {
    const double centred = std::clamp(place - 0.5, 0.0, length - 1.0);
    first = static_cast<int>(centred);
    second = std::min(first + 1, length - 1);
    share = static_cast<uint16_t>(std::lround(256 * (centred - first)));
  }

  bool is_inside;
  int first;
  int second;
  uint16_t share;
};

}  // namespace

CAIRN_VECTORISED Image zoom(const Image& source, const Affine& map, const Colour& fill, int width,
                            int height) {
  std::vector<LinearTap> columns;
  columns.reserve(static_cast<size_t>(width));
  for (int x = 0; x < width; ++x) columns.emplace_back(map[0] * (x + 0.5) + map[2], source.width);
  Image result(width, height);
  const size_t length = source.row_bytes();
  std::vector<int32_t> blend(length + 1);
  for (int y = 0; y < height; ++y) {
    const LinearTap row(map[4] * (y + 0.5) + map[5], source.height);
    const uint8_t* __restrict upper = source.row(row.first);
    const uint8_t* __restrict lower = source.row(row.second);
    int32_t* __restrict mixed = blend.data();
    for (size_t i = 0; i < length; ++i) {
      mixed[i] = 256 * upper[i] + row.share * (lower[i] - upper[i]);
    }
    uint8_t* out = result.row(y);
    for (const LinearTap& column : columns) {
      WholePixel left;
      WholePixel right;
      std::memcpy(&left, mixed + ptrdiff_t{column.first} * Image::kChannels, sizeof(left));
      std::memcpy(&right, mixed + ptrdiff_t{column.second} * Image::kChannels, sizeof(right));
      const WholePixel levels = (256 * left + column.share * (right - left) + 32768) >> 16;
      const Colour colour{static_cast<uint8_t>(levels[0]), static_cast<uint8_t>(levels[1]),
                          static_cast<uint8_t>(levels[2])};
      out = std::copy_n((row.is_inside && column.is_inside ? colour : fill).begin(),
                        Image::kChannels, out);
    }
  }
  return result;
}

Image warp(const Image& source, const Affine& map, Filter filter, const Colour& fill) {
  return warp(source, map, filter, fill, source.width, source.height);
}

CAIRN_VECTORISED Image warp(const Image& source, const Affine& map, Filter filter,
                            const Colour& fill, int width, int height) {
  const std::vector<WidePixel> wide = widened(source);
  const ptrdiff_t down = source.width + 2 * kWarpBorder;
  Image result(width, height);
  uint8_t* out = result.pixels.data();
  const Affine m = map;
  const int right = source.width;
  const int bottom = source.height;
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x, out += Image::kChannels) {
      const double from_x = m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2];
      const double from_y = m[3] * (x + 0.5) + m[4] * (y + 0.5) + m[5];
      if (from_x < 0 || from_y < 0 || from_x >= right || from_y >= bottom) {
        std::ranges::copy(fill, out);
        continue;
      }
      const double wide_x = from_x + (kWarpBorder - 0.5);
      const double wide_y = from_y + (kWarpBorder - 0.5);
      const auto column = static_cast<int>(wide_x);
      const auto row = static_cast<int>(wide_y);
      // Levels are rounded down, so a little keeps 99.99999 from becoming 99.
      const WidePixel value =
          interpolate(wide.data() + row * down + column, down, static_cast<float>(wide_x - column),
                      static_cast<float>(wide_y - row), filter) +
          1e-3F;
      WholePixel levels = __builtin_convertvector(value, WholePixel);
      levels = levels < 0 ? 0 : levels;
      levels = levels > 255 ? 255 : levels;
      for (int c = 0; c < Image::kChannels; ++c) out[c] = static_cast<uint8_t>(levels[c]);
    }
  }
  return result;
}

}  // namespace cairn
