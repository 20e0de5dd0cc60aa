#include "cairn/kernels/avx2/loops.h"
#include "cairn/kernels/avx2/vectors.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's functions would be shared with other files
namespace cairn::avx2 {
namespace {

/// Along one axis, the outputs that an input reaches, and the tap for the first. The next output
/// has the tap a stride before.
struct Reach {
  int64_t first;
  int64_t end;
  int64_t tap;
};

template <int64_t Stride>
Reach reach_of(int64_t position, int64_t kernel, int64_t outputs) {
  const int64_t padded = position + kernel / 2;
  const int64_t first = padded < kernel ? 0 : (padded - kernel) / Stride + 1;
  const int64_t end = padded / Stride + 1;
  return {.first = first, .end = end < outputs ? end : outputs, .tap = padded - first * Stride};
}

template <class T>
struct Operands {
  const T* x;
  const float* weights;
  const T* gradient;
  T* x_gradient;
  float* weight_gradient;
};

/// `Vectors` vectors of channels from `c` on, in one row of the input.
template <int64_t Stride, int64_t Vectors, class T>
void backward_row(const DepthwiseShape shape, const Operands<T> data, int64_t y, int64_t c) {
  const int64_t channels = shape.channels;
  const Reach down = reach_of<Stride>(y, shape.kernel, shape.out_height);
  for (int64_t x = 0; x < shape.width; ++x) {
    const Reach across = reach_of<Stride>(x, shape.kernel, shape.out_width);
    const int64_t at = (y * shape.width + x) * channels + c;
    Floats inputs[Vectors];
    Floats sums[Vectors];
    for (int64_t v = 0; v < Vectors; ++v) {
      __builtin_prefetch(data.x + at + shape.width * channels + v * kLanes);
      inputs[v] = load(data.x + at + v * kLanes);
      sums[v] = all(0);
    }
    for (int64_t row = down.first; row < down.end; ++row) {
      const T* gradient = data.gradient + (row * shape.out_width + across.first) * channels + c;
      int64_t tap =
          ((down.tap - (row - down.first) * Stride) * shape.kernel + across.tap) * channels + c;
      for (int64_t column = across.first; column < across.end; ++column) {
        for (int64_t v = 0; v < Vectors; ++v) {
          const Floats g = load(gradient + v * kLanes);
          float* total = data.weight_gradient + tap + v * kLanes;
          sums[v] = multiply_add(g, load(data.weights + tap + v * kLanes), sums[v]);
          store(total, multiply_add(g, inputs[v], load(total)));
        }
        gradient += channels;
        tap -= Stride * channels;
      }
    }
    for (int64_t v = 0; v < Vectors; ++v) store(data.x_gradient + at + v * kLanes, sums[v]);
  }
}

template <int64_t Stride, class T>
void backward_image(const DepthwiseShape& shape, const Operands<T>& data) {
  for (int64_t y = 0; y < shape.height; ++y) {
    int64_t c = 0;
    for (; c + 6 * kLanes <= shape.channels; c += 6 * kLanes) {
      backward_row<Stride, 6>(shape, data, y, c);
    }
    for (; c + 3 * kLanes <= shape.channels; c += 3 * kLanes) {
      backward_row<Stride, 3>(shape, data, y, c);
    }
    for (; c + 2 * kLanes <= shape.channels; c += 2 * kLanes) {
      backward_row<Stride, 2>(shape, data, y, c);
    }
    if (c < shape.channels) backward_row<Stride, 1>(shape, data, y, c);
  }
}

}  // namespace

template <class T>
void depthwise_backward(
    const DepthwiseShape& shape, const T* x, const float* weights, const T* gradient, T* x_gradient,
    float* weight_gradient) {  // NOLINT(readability-non-const-parameter): written
  const Operands<T> data{.x = x,
                         .weights = weights,
                         .gradient = gradient,
                         .x_gradient = x_gradient,
                         .weight_gradient = weight_gradient};
  shape.stride == 1 ? backward_image<1>(shape, data) : backward_image<2>(shape, data);
}

template void depthwise_backward(const DepthwiseShape&, const float*, const float*, const float*,
                                 float*, float*);
template void depthwise_backward(const DepthwiseShape&, const uint16_t*, const float*,
                                 const uint16_t*, uint16_t*, float*);

}  // namespace cairn::avx2
// NOLINTEND(modernize-avoid-c-arrays)
