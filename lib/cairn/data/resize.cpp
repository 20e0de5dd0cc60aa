#include "cairn/data/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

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

/// The source pixels that make one pixel of the result.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;
};

std::vector<Taps> taps_along(const ResizeAxis& axis, Filter filter) {
  const double step = axis.source_length / static_cast<double>(axis.scaled_length);
  const double stretch = std::max(step, 1.0);
  const double reach = stretch * (filter == Filter::kBilinear ? 1 : 2);
  std::vector<Taps> all(static_cast<size_t>(axis.kept_length));
  std::vector<double> exact;
  int64_t position = axis.kept_start;
  for (Taps& taps : all) {
    const double centre = (static_cast<double>(position++) + 0.5) * step;
    const int begin = std::max(static_cast<int>(std::lround(centre - reach)), 0);
    const int end = std::min(static_cast<int>(std::lround(centre + reach)), axis.source_length);
    exact.clear();
    for (int i = begin; i < end; ++i) {
      exact.push_back(filter_at(filter, (i + 0.5 - centre) / stretch));
    }
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    taps.first = axis.source_start + begin;
    taps.weights.reserve(exact.size());
    for (const double weight : exact) {
      taps.weights.push_back(
          static_cast<int32_t>(std::lround(weight / total * (1 << kWeightBits))));
    }
  }
  return all;
}

uint8_t to_level(int32_t sum) {
  return static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
}

void resize_row(const uint8_t* source, const std::vector<Taps>& columns, uint8_t* out) {
  for (const Taps& taps : columns) {
    std::array<int32_t, Image::kChannels> sums{kRoundingHalf, kRoundingHalf, kRoundingHalf};
    const uint8_t* in = source + static_cast<ptrdiff_t>(taps.first) * Image::kChannels;
    for (const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    for (const int32_t sum : sums) *out++ = to_level(sum);
  }
}

}  // namespace

Image resize(const Image& source, const ResizeAxis& across, const ResizeAxis& down, Filter filter) {
  const std::vector<Taps> columns = taps_along(across, filter);
  const std::vector<Taps> rows = taps_along(down, filter);
  const int top = rows.front().first;
  Image narrow(across.kept_length, rows.back().first + std::ssize(rows.back().weights) - top);
  for (int y = 0; y < narrow.height; ++y) resize_row(source.row(top + y), columns, narrow.row(y));

  Image result(across.kept_length, down.kept_length);
  std::vector<int32_t> sums(result.row_bytes());
  int y = 0;
  for (const Taps& taps : rows) {
    std::ranges::fill(sums, kRoundingHalf);
    int from = taps.first - top;
    for (const int32_t weight : taps.weights) {
      const uint8_t* in = narrow.row(from++);
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    std::ranges::transform(sums, result.row(y++), to_level);
  }
  return result;
}

}  // namespace cairn
