#include "cairn/image/resize.h"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "cairn/core/vectorised.h"

namespace cairn {
namespace {

/// Weights are fixed-point, so that a result does not depend on the processor.
constexpr int kWeightBits = 22;
constexpr int32_t kRoundingHalf = 1 << (kWeightBits - 1);

double filter_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  // Keys' cubic with a = -0.5.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// For each pixel of the result, the run of source pixels that makes it. All runs have the same
/// length, so some weights are 0.
struct Taps {
  Taps(const ResizeAxis& axis, Filter filter) : firsts(static_cast<size_t>(axis.kept_length)) {
    const double step = axis.source_length / static_cast<double>(axis.scaled_length);
    const double stretch = std::max(step, 1.0);
    const double reach = stretch * (filter == Filter::kBilinear ? 1 : 2);
    length = std::min(static_cast<int>(std::ceil(2 * reach + 1e-6)), axis.source_length);
    weights.resize(firsts.size() * static_cast<size_t>(length));
    std::vector<double> exact;
    for (size_t i = 0; i < firsts.size(); ++i) {
      const auto position = static_cast<double>(axis.reversed ? firsts.size() - 1 - i : i);
      const double centre = (static_cast<double>(axis.kept_start) + position + 0.5) * step;
      const int begin = std::max(rounded(centre - reach), 0);
      const int end = std::min(rounded(centre + reach), axis.source_length);
      exact.clear();
      for (int at = begin; at < end; ++at) {
        exact.push_back(filter_at(filter, (at + 0.5 - centre) / stretch));
      }
      const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
      const int first = std::min(begin, axis.source_length - length);
      firsts[i] = axis.source_start + first;
      size_t next = i * static_cast<size_t>(length) + static_cast<size_t>(begin - first);
      for (const double weight : exact) {
        weights[next++] = rounded(weight / total * (1 << kWeightBits));
      }
    }
  }

  /// Halves away from zero.
  static int rounded(double value) {
    return static_cast<int>(value < 0 ? value - 0.5 : value + 0.5);
  }

  int length = 0;
  std::vector<int> firsts;
  std::vector<int32_t> weights;
};

/// One line of the result from consecutive lines of `bytes` bytes each.
CAIRN_VECTORISED void blend_lines(const uint8_t* __restrict in, size_t bytes,
                                  const int32_t* weights, int count, int32_t* __restrict sums,
                                  uint8_t* __restrict out) {
  for (size_t i = 0; i < bytes; ++i) sums[i] = kRoundingHalf + weights[0] * in[i];
  for (int line = 1; line < count; ++line) {
    in += bytes;
    const int32_t weight = weights[line];
    if (weight == 0) continue;
    for (size_t i = 0; i < bytes; ++i) sums[i] += weight * in[i];
  }
  for (size_t i = 0; i < bytes; ++i) {
    out[i] = static_cast<uint8_t>(std::clamp(sums[i] >> kWeightBits, 0, 255));
  }
}

void resize_row(const uint8_t* source, const Taps& taps, uint8_t* out) {
  const int32_t* weight = taps.weights.data();
  for (const ptrdiff_t first : taps.firsts) {
    std::array<int32_t, Image::kChannels> sums{kRoundingHalf, kRoundingHalf, kRoundingHalf};
    const uint8_t* in = source + first * Image::kChannels;
    for (int tap = 0; tap < taps.length; ++tap, ++weight) {
      for (int32_t& sum : sums) sum += *weight * *in++;
    }
    for (const int32_t sum : sums) {
      *out++ = static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
    }
  }
}

// NOLINTBEGIN(portability-simd-intrinsics): `resize_row` is the portable form

/// The same for rows `y` to `y` + 3, each pixel as four bytes. So it reads one byte past each
/// row, and the source must have another after them.
__attribute__((target("avx2"))) void resize_four_rows(const Image& source, int y, const Taps& taps,
                                                      Image& result, int to) {
  const uint8_t* rows = source.row(y);
  const auto in_step = static_cast<ptrdiff_t>(source.row_bytes());
  const auto out_step = static_cast<ptrdiff_t>(result.row_bytes());
  const auto pixel = [](const uint8_t* at) {
    int32_t bytes = 0;
    std::memcpy(&bytes, at, sizeof bytes);
    return bytes;
  };
  const int length = taps.length;
  const int32_t* weight = taps.weights.data();
  uint8_t* out = result.row(to);
  const int* const last = &taps.firsts.back();
  for (const int* first = taps.firsts.data(); first <= last; ++first, out += Image::kChannels) {
    __m256i upper = _mm256_set1_epi32(kRoundingHalf);
    __m256i lower = upper;
    const uint8_t* in = rows + ptrdiff_t{*first} * Image::kChannels;
    for (int tap = 0; tap < length; ++tap, in += Image::kChannels) {
      const __m256i factor = _mm256_set1_epi32(*weight++);
      const __m128i above =
          _mm_unpacklo_epi32(_mm_cvtsi32_si128(pixel(in)), _mm_cvtsi32_si128(pixel(in + in_step)));
      const __m128i below = _mm_unpacklo_epi32(_mm_cvtsi32_si128(pixel(in + 2 * in_step)),
                                               _mm_cvtsi32_si128(pixel(in + 3 * in_step)));
      upper = _mm256_add_epi32(upper, _mm256_mullo_epi32(_mm256_cvtepu8_epi32(above), factor));
      lower = _mm256_add_epi32(lower, _mm256_mullo_epi32(_mm256_cvtepu8_epi32(below), factor));
    }
    const __m256i words = _mm256_packs_epi32(_mm256_srai_epi32(upper, kWeightBits),
                                             _mm256_srai_epi32(lower, kWeightBits));
    const __m256i levels = _mm256_packus_epi16(words, words);
    const std::array pixels{_mm256_extract_epi32(levels, 0), _mm256_extract_epi32(levels, 4),
                            _mm256_extract_epi32(levels, 1), _mm256_extract_epi32(levels, 5)};
    for (size_t row = 0; row < pixels.size(); ++row) {
      uint8_t* at = out + static_cast<ptrdiff_t>(row) * out_step;
      first < last ? std::memcpy(at, &pixels[row], 4)
                   : std::memcpy(at, &pixels[row], Image::kChannels);
    }
  }
}

// NOLINTEND(portability-simd-intrinsics)

/// Adds to `out` the run of `in` that makes one pixel or line. Each of its members has `count`
/// values.
CAIRN_VECTORISED void blend_levels(const float* __restrict in, const Taps& taps, size_t place,
                                   ptrdiff_t count, float* __restrict out) {
  const int32_t* weights = &taps.weights[place * static_cast<size_t>(taps.length)];
  for (int tap = 0; tap < taps.length; ++tap, in += count) {
    const float weight = static_cast<float>(weights[tap]) / (1 << kWeightBits);
    for (ptrdiff_t i = 0; i < count; ++i) out[i] += weight * in[i];
  }
}

Image resize_levels(const Image& source, const Taps& columns, const Taps& rows) {
  Image result = source.blank({.width = static_cast<int>(columns.firsts.size()),
                               .height = static_cast<int>(rows.firsts.size())});
  const ptrdiff_t depth = source.channels;
  std::vector<float> line(static_cast<size_t>(source.width * depth));
  float* out = result.levels.data();
  for (size_t y = 0; y < rows.firsts.size(); ++y) {
    std::ranges::fill(line, 0);
    blend_levels(source.levels.data() + rows.firsts[y] * std::ssize(line), rows, y,
                 std::ssize(line), line.data());
    for (size_t x = 0; x < columns.firsts.size(); ++x, out += depth) {
      blend_levels(line.data() + columns.firsts[x] * depth, columns, x, depth, out);
    }
  }
  return result;
}

bool is_wider(Size one, Size other) {
  return int64_t{one.width} * other.height > int64_t{other.width} * one.height;
}

}  // namespace

Image resize(const Image& source, const ResizeAxis& across, const ResizeAxis& down, Filter filter) {
  const Taps columns(across, filter);
  const Taps rows(down, filter);
  if (source.has_levels()) return resize_levels(source, columns, rows);
  const int top = rows.firsts.front();
  Image narrow(across.kept_length, rows.firsts.back() + rows.length - top);
  int y = 0;
  if (__builtin_cpu_supports("avx2")) {
    for (; y + 4 < narrow.height; y += 4) resize_four_rows(source, top + y, columns, narrow, y);
  }
  for (; y < narrow.height; ++y) resize_row(source.row(top + y), columns, narrow.row(y));

  Image result(across.kept_length, down.kept_length);
  std::vector<int32_t> sums(result.row_bytes());
  for (y = 0; y < result.height; ++y) {
    const auto line = static_cast<size_t>(y);
    blend_lines(narrow.row(rows.firsts[line] - top), result.row_bytes(),
                &rows.weights[line * static_cast<size_t>(rows.length)], rows.length, sums.data(),
                result.row(y));
  }
  return result;
}

Image stretch(const Image& source, const Rectangle& part, int width, int height, Filter filter,
              bool mirrored) {
  const std::pair size(width, height);
  if (!mirrored && size == std::pair(part.width, part.height) &&
      size == std::pair(source.width, source.height)) {
    return source;
  }
  const auto axis = [](int start, int length, int wanted, bool reversed) -> ResizeAxis {
    return {.source_start = start,
            .source_length = length,
            .scaled_length = wanted,
            .kept_length = wanted,
            .reversed = reversed};
  };
  return resize(source, axis(part.left, part.width, width, mirrored),
                axis(part.top, part.height, height, false), filter);
}

Size fit_within(Size image, Size frame) {
  const bool by_width = is_wider(image, frame);
  const auto scaled = [&](double length) {
    const double exact =
        by_width ? length * frame.width / image.width : length * frame.height / image.height;
    return std::max(static_cast<int>(std::nearbyint(exact)), 1);
  };
  return {.width = scaled(image.width), .height = scaled(image.height)};
}

std::pair<int64_t, int64_t> cover(Size image, Size frame) {
  if (is_wider(image, frame)) {
    return {int64_t{frame.height} * image.width / image.height, frame.height};
  }
  return {frame.width, int64_t{frame.width} * image.height / image.width};
}

}  // namespace cairn
