#pragma once

#include <numbers>

#include "cairn/kernels/grid/activations.h"
#include "cairn/kernels/grid/rows.h"

// The layers between a transformer's matrix products. The residual stream is in fp32, and `T` is
// the type of the products.
namespace cairn::grid {

/// Reads as many floats as a pack of `T` has lanes.
template <class T>
CAIRN_ANYWHERE Floats<T> load_floats(const float* from) {
  Floats<T> values{};
  CAIRN_UNROLL
  for (int first = 0; first < kLanes<T>; first += kLanes<float>) {
    const Pack<float> pack = load_pack(from + first);
    CAIRN_UNROLL
    for (int i = 0; i < kLanes<float>; ++i) values[first + i] = pack.lanes[i];
  }
  return values;
}

template <size_t Count>
CAIRN_ANYWHERE void store_floats(float* to, const std::array<float, Count>& values) {
  CAIRN_UNROLL
  for (size_t i = 0; i < Count; i += kLanes<float>) store_pack(to + i, values.data() + i);
}

/// Gives each token a line of threads, which pass over it once in each phase. It stays in the cache
/// between them.
struct TokenLines {
  static constexpr int kAcross = 32;
  using Totals = std::array<std::array<float, kThreads>, 2>;

  int blocks() const { return (tokens + kThreads / kAcross - 1) / (kThreads / kAcross); }

  CAIRN_ANYWHERE static int token_of(Place place) {
    return place.block * (kThreads / kAcross) + place.thread / kAcross;
  }

  /// Calls `use(offset, channel)` for each of the thread's packs.
  template <class T, class Use>
  CAIRN_ANYWHERE void for_packs(Place place, const Use& use) const {
    for (int channel = place.thread % kAcross * kLanes<T>; channel < width;
         channel += kAcross * kLanes<T>) {
      use(int64_t{token_of(place)} * width + channel, channel);
    }
  }

  /// Returns the sum of the line's totals, divided by the width.
  CAIRN_ANYWHERE float mean_of(const std::array<float, kThreads>& totals, Place place) const {
    float sum = 0;
    CAIRN_UNROLL
    for (int i = 0; i < kAcross; ++i) sum += totals[place.thread / kAcross * kAcross + i];
    return sum / static_cast<float>(width);
  }

  int tokens = 0;
  int width = 0;
};

struct TokenMoments {
  float mean;
  float inverse_deviation;

  CAIRN_ANYWHERE float standardise(float value) const { return (value - mean) * inverse_deviation; }
};

/// sum = stream + branch, and output = LayerNorm(sum). Without a branch, the stream is the sum.
template <class T>
struct AddAndNormalise {
  using Shared = TokenLines::Totals;
  static constexpr int kPhases = 3;

  int blocks() const { return lines.blocks(); }

  CAIRN_ANYWHERE void run(int phase, Place place, Shared& shared) const {
    if (TokenLines::token_of(place) >= lines.tokens) return;
    if (phase == 0) {
      shared[0][place.thread] = add(place);
    } else if (phase == 1) {
      shared[1][place.thread] = squares(place, lines.mean_of(shared[0], place));
    } else {
      normalise(place, {.mean = lines.mean_of(shared[0], place),
                        .inverse_deviation = 1 / std::sqrt(lines.mean_of(shared[1], place) + eps)});
    }
  }

  CAIRN_ANYWHERE float add(Place place) const {
    float total = 0;
    lines.for_packs<T>(place, [&](int64_t offset, int /*channel*/) {
      Floats<T> values = load_floats<T>(stream + offset);
      if (branch != nullptr) {
        const Floats<T> added = widen(load_pack(branch + offset));
        for_lanes(values, [&](float value, size_t i) { return value + added[i]; });
        store_floats(sum + offset, values);
      }
      for (const float value : values) total += value;
    });
    return total;
  }

  CAIRN_ANYWHERE float squares(Place place, float mean) const {
    float total = 0;
    lines.for_packs<T>(place, [&](int64_t offset, int /*channel*/) {
      for (const float value : load_floats<T>(sum + offset)) {
        total = std::fma(value - mean, value - mean, total);
      }
    });
    return total;
  }

  CAIRN_ANYWHERE void normalise(Place place, TokenMoments own) const {
    if (place.thread % TokenLines::kAcross == 0) moments[TokenLines::token_of(place)] = own;
    lines.for_packs<T>(place, [&](int64_t offset, int channel) {
      Floats<T> values = load_floats<T>(sum + offset);
      const Floats<T> scale = load_floats<T>(weight + channel);
      const Floats<T> shift = load_floats<T>(bias + channel);
      for_lanes(values, [&](float value, size_t i) {
        return std::fma(own.standardise(value), scale[i], shift[i]);
      });
      store_pack(output + offset, values.data());
    });
  }

  TokenLines lines;
  float eps = 0;
  const float* stream = nullptr;
  const T* branch = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float* sum = nullptr;
  TokenMoments* moments = nullptr;
  T* output = nullptr;
};

/// Adds LayerNorm's gradient to the sum's, which may be null, and writes that for the stream and,
/// unless its place is null, for the branch.
template <class T>
struct StreamGradient {
  using Shared = TokenLines::Totals;
  static constexpr int kPhases = 2;

  int blocks() const { return lines.blocks(); }

  CAIRN_ANYWHERE void run(int phase, Place place, Shared& shared) const {
    if (TokenLines::token_of(place) >= lines.tokens) return;
    const TokenMoments own = moments[TokenLines::token_of(place)];
    float level = phase == 0 ? 0 : lines.mean_of(shared[0], place);
    float slope = phase == 0 ? 0 : lines.mean_of(shared[1], place);
    lines.for_packs<T>(place, [&](int64_t offset, int channel) {
      Floats<T> x = load_floats<T>(sum + offset);
      for_lanes(x, [&](float value, size_t) { return own.standardise(value); });
      Floats<T> g = widen(load_pack(gradient + offset));
      const Floats<T> scale = load_floats<T>(weight + channel);
      for_lanes(g, [&](float value, size_t i) { return value * scale[i]; });
      if (phase == 0) {
        CAIRN_UNROLL
        for (int i = 0; i < kLanes<T>; ++i) {
          level += g[i];
          slope = std::fma(g[i], x[i], slope);
        }
        return;
      }
      const Floats<T> direct =
          sum_gradient == nullptr ? Floats<T>{} : load_floats<T>(sum_gradient + offset);
      for_lanes(g, [&](float value, size_t i) {
        return std::fma(std::fma(-x[i], slope, value - level), own.inverse_deviation, direct[i]);
      });
      store_floats(stream_gradient + offset, g);
      if (branch_gradient != nullptr) store_pack(branch_gradient + offset, g.data());
    });
    if (phase > 0) return;
    shared[0][place.thread] = level;
    shared[1][place.thread] = slope;
  }

  TokenLines lines;
  const float* sum = nullptr;
  const TokenMoments* moments = nullptr;
  const float* weight = nullptr;
  const T* gradient = nullptr;
  const float* sum_gradient = nullptr;
  float* stream_gradient = nullptr;
  T* branch_gradient = nullptr;
};

/// The gradients of one channel's weight and bias.
struct AffineSums {
  float weight;
  float bias;

  CAIRN_ANYWHERE void add(const AffineSums& other) {
    weight += other.weight;
    bias += other.bias;
  }
};

struct FinishAffineSums {
  using Total = AffineSums;

  CAIRN_ANYWHERE void operator()(int channel, const AffineSums& total) const {
    if (weight_gradient != nullptr) weight_gradient[channel] = total.weight;
    bias_gradient[channel] = total.bias;
  }

  float* weight_gradient = nullptr;
  float* bias_gradient = nullptr;
};

template <class T>
struct RowNormSums {
  using Element = T;
  using Total = AffineSums;

  CAIRN_ANYWHERE std::array<AffineSums, kLanes<T>> total(const Walk<T>& walk) const {
    std::array<AffineSums, kLanes<T>> totals{};
    walk.for_rows(std::array{gradient}, /*from_last=*/true, [&](int64_t offset, const auto& packs) {
      const TokenMoments own = moments[offset / walk.tiling.channels];
      const Floats<T> x = load_floats<T>(sum + offset);
      const Floats<T> g = widen(packs[0]);
      CAIRN_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        totals[i].add({.weight = g[i] * own.standardise(x[i]), .bias = g[i]});
      }
    });
    return totals;
  }

  CAIRN_ANYWHERE void keep(int64_t index, const AffineSums& sums) const { partial[index] = sums; }

  const float* sum = nullptr;
  const TokenMoments* moments = nullptr;
  const T* gradient = nullptr;
  AffineSums* partial = nullptr;
};

inline constexpr float kRootOfAHalf = std::numbers::sqrt2_v<float> / 2;

CAIRN_ANYWHERE float normal_share_below(float x) {
  return 0.5F * (1 + std::erf(x * kRootOfAHalf));
}

/// y = GELU(x + bias).
template <class T>
struct BiasedGelu : Elementwise {
  int blocks() const { return tiling.blocks(); }

  CAIRN_ANYWHERE void run(int /*phase*/, Place place, Shared& /*shared*/) const {
    const Walk<T> walk(tiling, place);
    if (!walk.has_work()) return;
    const Floats<T> shift = load_floats<T>(bias + walk.channel);
    walk.for_rows(std::array{x}, /*from_last=*/true, [&](int64_t offset, const auto& packs) {
      Floats<T> values = widen(packs[0]);
      for_lanes(values, [&](float value, size_t i) {
        return (value + shift[i]) * normal_share_below(value + shift[i]);
      });
      store_pack(y + offset, values.data());
    });
  }

  Tiling tiling;
  const T* x = nullptr;
  const float* bias = nullptr;
  T* y = nullptr;
};

/// Writes the gradient of x, and sums it for the bias in the same pass.
template <class T>
struct RowGeluGradients {
  using Element = T;
  using Total = AffineSums;

  CAIRN_ANYWHERE std::array<AffineSums, kLanes<T>> total(const Walk<T>& walk) const {
    constexpr float kBellHeight = std::numbers::inv_sqrtpi_v<float> * kRootOfAHalf;
    const Floats<T> shift = load_floats<T>(bias + walk.channel);
    std::array<AffineSums, kLanes<T>> totals{};
    walk.for_rows(
        std::array{x, gradient}, /*from_last=*/true, [&](int64_t offset, const auto& packs) {
          const Floats<T> values = widen(packs[0]);
          Floats<T> g = widen(packs[1]);
          for_lanes(g, [&](float outer, size_t i) {
            const float z = values[i] + shift[i];
            return outer *
                   std::fma(z * kBellHeight, std::exp(-0.5F * z * z), normal_share_below(z));
          });
          store_pack(x_gradient + offset, g.data());
          CAIRN_UNROLL
          for (int i = 0; i < kLanes<T>; ++i) totals[i].bias += g[i];
        });
    return totals;
  }

  CAIRN_ANYWHERE void keep(int64_t index, const AffineSums& sums) const { partial[index] = sums; }

  const T* x = nullptr;
  const float* bias = nullptr;
  const T* gradient = nullptr;
  T* x_gradient = nullptr;
  AffineSums* partial = nullptr;
};

}  // namespace cairn::grid
