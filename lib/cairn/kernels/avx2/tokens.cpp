#include "cairn/kernels/avx2/tokens.h"

#include "cairn/kernels/avx2/vectors.h"

namespace cairn::avx2 {
namespace {

/// Below e to this power, products would soon become denormal.
constexpr float kLeastExponent = -50;

float sum_of_lanes(Floats v) {
  return ((v[0] + v[4]) + (v[1] + v[5])) + ((v[2] + v[6]) + (v[3] + v[7]));
}

}  // namespace

void apply_gelu(float* values, float* slopes, int64_t count) {
  constexpr float kRootOfHalf = std::numbers::sqrt2_v<float> / 2;
  for (int64_t i = 0; i < count; i += kLanes) {
    // The normal distribution's tail, by Abramowitz and Stegun's 7.1.26 for the error function.
    const Floats x = load(values + i);
    const Floats bell = exponential(at_least(x * x * -0.5F, kLeastExponent));
    const Floats t = 1 / multiply_add(x < 0 ? -x : x, all(0.3275911F * kRootOfHalf), all(1));
    Floats sum = multiply_add(all(1.061405429F / 2), t, all(-1.453152027F / 2));
    sum = multiply_add(multiply_add(sum, t, all(1.421413741F / 2)), t, all(-0.284496736F / 2));
    const Floats tail = multiply_add(sum, t, all(0.254829592F / 2)) * t * bell;
    const Floats share = x < 0 ? tail : 1 - tail;
    store(values + i, x * share);
    if (slopes == nullptr) continue;
    store(slopes + i,
          multiply_add(x * (std::numbers::inv_sqrtpi_v<float> * kRootOfHalf), bell, share));
  }
}

void apply_slopes(const Rows& rows, const float* gradient, const float* slopes, float* result,
                  float* sums) {
  for (int64_t row = rows.first; row < rows.end; ++row) {
    for (int64_t c = 0, at = row * rows.channels; c < rows.channels; c += kLanes, at += kLanes) {
      const Floats product = load(gradient + at) * load(slopes + at);
      store(result + at, product);
      store(sums + c, load(sums + c) + product);
    }
  }
}

void apply_softmax(float* scores, int64_t length, int64_t count, float scale) {
  for (int64_t i = length; i < count; ++i) scores[i] = scores[0];
  Floats highest = load(scores);
  for (int64_t i = kLanes; i < count; i += kLanes) {
    highest = load(scores + i) > highest ? load(scores + i) : highest;
  }
  float top = highest[0];
  for (int64_t lane = 1; lane < kLanes; ++lane) top = highest[lane] > top ? highest[lane] : top;
  Floats sums = all(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats power = exponential(at_least((load(scores + i) - top) * scale, kLeastExponent));
    if (i + kLanes > length) {
      power = Floats{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<float>(length - i) ? power : all(0);
    }
    store(scores + i, power);
    sums += power;
  }
  const float factor = 1 / sum_of_lanes(sums);
  for (int64_t i = 0; i < count; i += kLanes) store(scores + i, load(scores + i) * factor);
}

void back_through_softmax(const float* shares, float* gradient, int64_t count, float scale) {
  Floats sums = all(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    sums = multiply_add(load(shares + i), load(gradient + i), sums);
  }
  const float mean = sum_of_lanes(sums);
  for (int64_t i = 0; i < count; i += kLanes) {
    store(gradient + i, (load(gradient + i) - mean) * load(shares + i) * scale);
  }
}

}  // namespace cairn::avx2
