#pragma once

#include <cmath>

#include "cairn/kernels/grid/grid.h"

// What an update does to one weight. The CPU's loops and the GPU's kernel both come from here.
namespace cairn::grid {

enum class Method : uint8_t { kPlainSgd, kMomentum, kNesterov, kAdamW, kRmsPropTf };

/// The share of a running mean that a step keeps, and the share that it adds. Both are given, since
/// 1 - 0.999 is far off in fp32.
struct Decay {
  static Decay of(double kept) {
    return {.kept = static_cast<float>(kept), .added = static_cast<float>(1 - kept)};
  }

  float kept = 0;
  float added = 0;
};

struct UpdateRule {
  Method method = Method::kPlainSgd;
  Decay momentum{};
  Decay squares{};
  float eps = 0;
};

/// What one step does to one group of weights. By default it does nothing.
struct GroupStep {
  int32_t optimizes = 0;      ///< 0 for a frozen group.
  float gradient_factor = 0;  ///< It unscales and clips.
  float lr = 0;
  float weight_decay = 0;
  float step_size = 0;       ///< AdamW's: the rate over the first bias correction.
  float root_factor = 0;     ///< AdamW's: one over the root of the second.
  float average_weight = 0;  ///< How far the moving average goes towards the new weight.
  float extra_momentum = 0;  ///< What SGD adds to the rule's momentum.
};

/// Returns the new weight.
template <Method Kind>
CAIRN_ANYWHERE float updated(const UpdateRule& rule, const GroupStep& step, float weight,
                             float gradient, float& momentum, float& squares) {
  const float scaled = gradient * step.gradient_factor;
  const float g = Kind == Method::kAdamW ? scaled : scaled + step.weight_decay * weight;
  if constexpr (Kind == Method::kAdamW || Kind == Method::kRmsPropTf) {
    squares = rule.squares.kept * squares + rule.squares.added * g * g;
  }
  if constexpr (Kind == Method::kAdamW) {
    momentum += rule.momentum.added * (g - momentum);
    return weight * (1 - step.lr * step.weight_decay) -
           step.step_size * momentum / (std::sqrt(squares) * step.root_factor + rule.eps);
  } else if constexpr (Kind == Method::kRmsPropTf) {
    momentum = rule.momentum.kept * momentum + step.lr * g / std::sqrt(squares + rule.eps);
    return weight - momentum;
  } else if constexpr (Kind == Method::kPlainSgd) {
    return weight - step.lr * g;
  } else {
    const float kept = rule.momentum.kept + step.extra_momentum;
    momentum = kept * momentum + g;
    return weight - step.lr * (Kind == Method::kNesterov ? g + kept * momentum : momentum);
  }
}

/// It starts from the nearer end, so that a weight of 1 copies exactly.
CAIRN_ANYWHERE float averaged(float average, float value, float weight) {
  const bool is_far = weight >= 0.5F;
  return (is_far ? value : average) + (is_far ? weight - 1 : weight) * (value - average);
}

/// Calls `work.template operator()<method>()`.
template <class Work>
CAIRN_ANYWHERE void with_method(Method method, const Work& work) {
  switch (method) {
    case Method::kPlainSgd:
      return work.template operator()<Method::kPlainSgd>();
    case Method::kMomentum:
      return work.template operator()<Method::kMomentum>();
    case Method::kNesterov:
      return work.template operator()<Method::kNesterov>();
    case Method::kAdamW:
      return work.template operator()<Method::kAdamW>();
    case Method::kRmsPropTf:
      return work.template operator()<Method::kRmsPropTf>();
  }
}

inline constexpr int kSpanLength = 8192;

/// Up to `kSpanLength` consecutive elements of a tensor, and those that go with them. Each pointer
/// is a multiple of 16 or null.
struct Span {
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* momenta = nullptr;
  float* squares = nullptr;
  float* averages = nullptr;
  int32_t length = 0;
  int32_t group = 0;
  /// Such a span is `length` bytes of integers, which the average takes over as they are.
  bool is_copied = false;
};

}  // namespace cairn::grid
