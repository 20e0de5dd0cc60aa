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

void add_and_normalise(const Rows& rows, const NormInputs& pass) {
  const int64_t width = rows.channels;
  for (int64_t row = rows.first; row < rows.end; ++row) {
    const int64_t top = row * width;
    Floats totals = all(0);
    for (int64_t at = top; at < top + width; at += kLanes) {
      if (pass.branch != nullptr) {
        store(pass.sum + at, load(pass.stream + at) + load(pass.branch + at));
      }
      totals += load(pass.sum + at);
    }
    const float mean = sum_of_lanes(totals) / static_cast<float>(width);
    Floats squares = all(0);
    for (int64_t at = top; at < top + width; at += kLanes) {
      const Floats centred = load(pass.sum + at) - mean;
      squares = multiply_add(centred, centred, squares);
    }
    const float scale =
        1 / __builtin_sqrtf(sum_of_lanes(squares) / static_cast<float>(width) + pass.eps);
    pass.moments[2 * row] = mean;
    pass.moments[2 * row + 1] = scale;
    for (int64_t c = 0; c < width; c += kLanes) {
      store(pass.output + top + c, multiply_add((load(pass.sum + top + c) - mean) * scale,
                                                load(pass.weight + c), load(pass.bias + c)));
    }
  }
}

void back_through_norm(const Rows& rows, const NormGradients& pass) {
  const int64_t width = rows.channels;
  float* const bias_sums = pass.affine_sums + width;
  for (int64_t row = rows.first; row < rows.end; ++row) {
    const int64_t top = row * width;
    const float mean = pass.moments[2 * row];
    const float scale = pass.moments[2 * row + 1];
    Floats levels = all(0);
    Floats slopes = all(0);
    for (int64_t c = 0; c < width; c += kLanes) {
      const Floats x = (load(pass.sum + top + c) - mean) * scale;
      const Floats outer = load(pass.gradient + top + c);
      const Floats inner = outer * load(pass.weight + c);
      store(pass.affine_sums + c, multiply_add(outer, x, load(pass.affine_sums + c)));
      store(bias_sums + c, load(bias_sums + c) + outer);
      levels += inner;
      slopes = multiply_add(inner, x, slopes);
    }
    const float level = sum_of_lanes(levels) / static_cast<float>(width);
    const float slope = sum_of_lanes(slopes) / static_cast<float>(width);
    for (int64_t c = 0; c < width; c += kLanes) {
      const Floats x = (load(pass.sum + top + c) - mean) * scale;
      const Floats inner = load(pass.gradient + top + c) * load(pass.weight + c);
      const Floats direct =
          pass.sum_gradient == nullptr ? all(0) : load(pass.sum_gradient + top + c);
      store(pass.stream_gradient + top + c,
            multiply_add(multiply_add(x, all(-slope), inner - level), all(scale), direct));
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
