#pragma once

#include "cairn/kernels/avx2/products.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's functions would be shared with other files
namespace cairn::avx2 {

/// `Wide` has the vector type `Floats` with its operations, and the rows of a tile. It must be
/// local to the file that is compiled for its instructions, which makes this local too.
template <class Wide>
struct TiledProducts {
  using Floats = Wide::Floats;

  // A tile of the result fills three quarters of the registers. The depth is cut so that a panel of
  // the right side stays near the first cache, and a block of the left in the second.
  static constexpr int64_t kLanes = sizeof(Floats) / sizeof(float);
  static constexpr int64_t kTileRows = Wide::kTileRows;
  static constexpr int64_t kPanelWidth = 2 * kLanes;
  static constexpr int64_t kBlockRows = 96;
  static constexpr int64_t kLeftPanelWidth = 24;

  static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

  /// Where a tile's rows are on the left and in the result. Past `rows`, the last is repeated.
  struct Tile {
    const float* left[kTileRows];
    float* result[kTileRows];
    int64_t rows;
  };

  /// A left row's values are `Step` apart. The result has `width` columns from `column` on.
  template <int64_t Vectors, int64_t Step>
  static void multiply_tile(const Tile& tile, const float* panel, int64_t depth, int64_t column,
                            int64_t width, bool adds) {
    Floats sums[kTileRows][Vectors];
#pragma GCC unroll 12
    for (int64_t i = 0; i < kTileRows; ++i) {
      __builtin_prefetch(tile.result[i] + column + kPanelWidth - 1);
      for (int64_t v = 0; v < Vectors; ++v) sums[i][v] = Wide::all(0);
    }
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k) {
      Floats right[Vectors];
      for (int64_t v = 0; v < Vectors; ++v) {
        right[v] = Wide::load(panel + k * kPanelWidth + v * kLanes);
      }
#pragma GCC unroll 12
      for (int64_t i = 0; i < kTileRows; ++i) {
        const Floats value = Wide::all(Step == 1 ? tile.left[i][k] : tile.left[0][k * Step + i]);
        for (int64_t v = 0; v < Vectors; ++v) {
          sums[i][v] = Wide::multiply_add(value, right[v], sums[i][v]);
        }
      }
    }
#pragma GCC unroll 12
    for (int64_t i = 0; i < kTileRows; ++i) {
      for (int64_t v = 0; v < Vectors && i < tile.rows; ++v) {
        float* to = tile.result[i] + column + v * kLanes;
        Wide::put(to, sums[i][v], width - v * kLanes, adds);
      }
    }
  }

  /// The result's rows from `first` to `end`, against all panels, which are `panel_step` apart.
  template <int64_t Step, class LeftRow>
  static void multiply_block(const LeftRow& left_row, const float* panels, int64_t panel_step,
                             int64_t depth, const ScatteredRows<float>& result, int64_t first,
                             int64_t end, bool adds) {
    Tile tiles[kBlockRows / kTileRows];
    int64_t count = 0;
    for (int64_t top = first; top < end; top += kTileRows, ++count) {
      tiles[count].rows = least(kTileRows, end - top);
      for (int64_t i = 0; i < kTileRows; ++i) {
        tiles[count].left[i] = left_row(least(top + i, end - 1));
        tiles[count].result[i] = result.base + result.starts[least(top + i, end - 1)];
      }
    }
    for (int64_t column = 0; column < result.length; column += kPanelWidth, panels += panel_step) {
      for (int64_t t = 0; t < count; ++t) {
        column + kLanes >= result.length
            ? multiply_tile<1, Step>(tiles[t], panels, depth, column, result.length - column, adds)
            : multiply_tile<2, Step>(tiles[t], panels, depth, column, result.length - column, adds);
      }
    }
  }

  /// Panels of `Width` columns, one after the other, each row by row. A last one is padded with
  /// zeros.
  template <int64_t Width>
  static void pack_panels(const ScatteredRows<const float> rows, float* packed) {
    constexpr int64_t kRowsAtOnce = 8;
    for (int64_t top = 0; top < rows.count; top += kRowsAtOnce) {
      for (int64_t column = 0; column < rows.length; column += Width) {
        for (int64_t row = top; row < least(top + kRowsAtOnce, rows.count); ++row) {
          __builtin_prefetch(rows.base + rows.starts[least(row + kRowsAtOnce, rows.count - 1)] +
                             column);
          const float* from = rows.base + rows.starts[row] + column;
          float* to = packed + column * rows.count + row * Width;
          for (int64_t i = 0; i < Width; i += 8) {
            column + i < rows.length ? __builtin_memcpy(to + i, from + i, 8 * sizeof(float))
                                     : __builtin_memset(to + i, 0, 8 * sizeof(float));
          }
        }
      }
    }
  }

  static int64_t packed_size(int64_t count, int64_t length) {
    return count * ((length + kPanelWidth - 1) / kPanelWidth * kPanelWidth);
  }

  static void pack_rows(const ScatteredRows<const float>& rows, float* packed) {
    pack_panels<kPanelWidth>(rows, packed);
  }

  static void pack_columns(const ScatteredRows<const float>& columns, float* packed) {
    constexpr int64_t kDepthInCache = 128;
    const int64_t depth = columns.length;
    for (int64_t first = 0; first < columns.count; first += kPanelWidth) {
      float* panel = packed + first * depth;
      const int64_t width = least(kPanelWidth, columns.count - first);
      if (width < kPanelWidth) __builtin_memset(panel, 0, depth * kPanelWidth * sizeof(float));
      for (int64_t top = 0; top < depth; top += kDepthInCache) {
        const int64_t end = least(top + kDepthInCache, depth);
        for (int64_t i = 0; i < width; ++i) {
          const float* from = columns.base + columns.starts[first + i];
          for (int64_t k = top; k < end; ++k) panel[k * kPanelWidth + i] = from[k];
        }
      }
    }
  }

  static void multiply(const ScatteredRows<const float>& left, const float* packed_right,
                       const ScatteredRows<float>& result, bool adds) {
    // With a small right side, few rows at a time let the processor foresee the others' memory.
    const int64_t block = left.length * result.length <= 1 << 15 ? 12 : kBlockRows;
    for (int64_t first = 0; first < left.count; first += block) {
      for (int64_t k = 0; k < left.length; k += kDepthAtOnce) {
        multiply_block<1>([&](int64_t row) { return left.base + left.starts[row] + k; },
                          packed_right + k * kPanelWidth, left.length * kPanelWidth,
                          least(kDepthAtOnce, left.length - k), result, first,
                          least(first + block, left.count), adds || k > 0);
      }
    }
  }

  static int64_t scratch_size(int64_t length) {
    return kDepthAtOnce * kBlockRows + packed_size(kDepthAtOnce, length);
  }

  static void multiply_transposed(const ScatteredRows<const float>& left,
                                  const ScatteredRows<const float>& right,
                                  const ScatteredRows<float>& result, bool adds, float* scratch) {
    float* panels = scratch + kDepthAtOnce * kBlockRows;
    for (int64_t k = 0; k < left.count; k += kDepthAtOnce) {
      const int64_t depth = least(kDepthAtOnce, left.count - k);
      pack_rows(
          {.base = right.base, .starts = right.starts + k, .count = depth, .length = right.length},
          panels);
      for (int64_t first = 0; first < left.length; first += kBlockRows) {
        const int64_t rows = least(kBlockRows, left.length - first);
        pack_panels<kLeftPanelWidth>(
            {.base = left.base + first, .starts = left.starts + k, .count = depth, .length = rows},
            scratch);
        const auto left_row = [&](int64_t row) {
          const int64_t within = (row - first) % kLeftPanelWidth;
          return scratch + (row - first - within) * depth + within;
        };
        multiply_block<kLeftPanelWidth>(left_row, panels, depth * kPanelWidth, depth, result, first,
                                        first + rows, adds || k > 0);
      }
    }
  }

  static constexpr Products kAll{.packed_size = packed_size,
                                 .pack_rows = pack_rows,
                                 .pack_columns = pack_columns,
                                 .multiply = multiply,
                                 .scratch_size = scratch_size,
                                 .multiply_transposed = multiply_transposed};
};

}  // namespace cairn::avx2
// NOLINTEND(modernize-avoid-c-arrays)
