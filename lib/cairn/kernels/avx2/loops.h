#pragma once

#include <cstdint>

#include "cairn/kernels/activation.h"

// Loops over channels-last memory, on one thread. `T` is `float`, or `uint16_t` for bfloat16, and
// the number of channels is a multiple of 8.
namespace cairn::avx2 {

using kernels::Activation;

/// The pixels from `first` to `end`.
struct Rows {
  int64_t first = 0;
  int64_t end = 0;
  int64_t channels = 0;
};

/// y = activation(x * scale + shift + residual)
template <class T>
struct Normalising {
  const T* x = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  const T* residual = nullptr;  ///< May be null.
  Activation activation = Activation::kNone;
  bool bypasses_cache = false;  ///< For an aligned result that is too large to stay there.
};

struct DepthwiseShape {
  int64_t height = 0;
  int64_t width = 0;
  int64_t out_height = 0;
  int64_t out_width = 0;
  int64_t channels = 0;
  int64_t kernel = 0;  ///< The padding is half of it.
  int64_t stride = 0;  ///< 1 or 2.
};

template <class T>
struct RowLoops {
  /// Adds each row to `sums` in turn, or with a `mean` its squared distance from that.
  static void add_rows(const Rows& rows, const T* x, const float* mean, float* sums);

  static void normalise(const Rows& rows, const Normalising<T>& step, T* y);

  /// With g the gradient before the activation, adds g to `sums` and g (x - mean) to `products`.
  /// After a residual, the activation's slope comes from `y`. If `inner` is not null, g is written
  /// to it. The gradient's rows are `stride` apart.
  static void reduce_gradient(const Rows& rows, const Normalising<T>& step, const T* gradient,
                              int64_t stride, const float* mean, const T* y, T* inner, float* sums,
                              float* products);

  /// Writes (g - offset - (x - mean) * slope) * scale.
  static void input_gradient(const Rows& rows, const Normalising<T>& step, const T* gradient,
                             const float* mean, const float* offset, const float* slope, T* result);

  /// For y = x * gate: writes x's gradient, and adds the gate's to `gate_gradient`.
  static void scale_gradients(const Rows& rows, const T* x, const float* gate, const T* gradient,
                              T* x_gradient, float* gate_gradient);
};

/// For one image: writes its gradient, and adds to the weights'. Weights are tap by channel.
template <class T>
void depthwise_backward(const DepthwiseShape& shape, const T* x, const float* weights,
                        const T* gradient, T* x_gradient, float* weight_gradient);

}  // namespace cairn::avx2
