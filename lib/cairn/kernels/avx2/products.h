#pragma once

#include <cstdint>

// Matrix products in fp32 on one thread, over rows that may lie anywhere. Lengths of rows are
// multiples of 8, though a left-hand row need only have room up to the next. The order of sums
// follows from the sizes alone.
namespace cairn::avx2 {

/// Row i begins at `base` + `starts[i]`.
template <class T>
struct ScatteredRows {
  T* base = nullptr;
  const int64_t* starts = nullptr;
  int64_t count = 0;
  int64_t length = 0;
};

/// The most rows that `multiply_transposed` adds in registers. With more, it adds to the result
/// several times.
inline constexpr int64_t kDepthAtOnce = 256;

/// The products for one width of vectors. All widths give the same bits.
struct Products {
  /// The floats that `pack_rows` writes.
  int64_t (*packed_size)(int64_t count, int64_t length);

  /// Rearranges a right-hand matrix for `multiply`.
  void (*pack_rows)(const ScatteredRows<const float>& rows, float* packed);

  /// Does the same for the matrix that has these rows as its columns. Their count and length may be
  /// any.
  void (*pack_columns)(const ScatteredRows<const float>& columns, float* packed);

  /// result = left x right, or += with `adds`. The right one has a row for each column of the left.
  void (*multiply)(const ScatteredRows<const float>& left, const float* packed_right,
                   const ScatteredRows<float>& result, bool adds);

  /// The floats that the next needs as scratch, for a right-hand matrix with rows of this length.
  int64_t (*scratch_size)(int64_t length);

  /// result = transpose(left) x right, or +=. The two have the same number of rows, which is not 0.
  void (*multiply_transposed)(const ScatteredRows<const float>& left,
                              const ScatteredRows<const float>& right,
                              const ScatteredRows<float>& result, bool adds, float* scratch);
};

const Products& products_for_avx2();
const Products& products_for_avx512();

}  // namespace cairn::avx2
