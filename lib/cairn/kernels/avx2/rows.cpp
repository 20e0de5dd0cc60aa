#include "cairn/kernels/avx2/loops.h"
#include "cairn/kernels/avx2/vectors.h"

namespace cairn::avx2 {
namespace {

/// Far below 0 it stays at e to the -40, since smaller numbers would soon become denormal.
Floats sigmoid(Floats z) {
  return 1 / (1 + exponential(-at_least(z, -40)));
}

Floats activate(Floats z, Activation activation) {
  if (activation == Activation::kSilu) return z * sigmoid(z);
  if (activation == Activation::kRelu) return at_least(z, 0);
  if (activation == Activation::kHardSwish) return z * at_most(at_least(z + 3, 0), 6) / 6;
  return z;
}

/// The gradient before the activation, whose input was `z`.
Floats through(Floats gradient, Floats z, Activation activation) {
  if (activation == Activation::kRelu) return z <= 0 ? all(0) : gradient;
  if (activation == Activation::kNone) return gradient;
  if (activation == Activation::kSilu) {
    const Floats share = sigmoid(z);
    return gradient * share * multiply_add(z, 1 - share, all(1));
  }
  const Floats sloping = gradient * multiply_add(z, all(1.0F / 3), all(0.5F));
  const Floats rising = z < 3 ? sloping : gradient;
  return z <= -3 ? all(0) : rising;
}

/// Calls `use(state, row, channel, ahead)` for every vector, in the order of the rows for each
/// channel. It goes four rows at a time, so that a `state` from `begin` can stay in registers until
/// `end`.
template <class Begin, class Use, class End>
void fold_rows(const Rows rows, const Begin& begin, const Use& use, const End& end) {
  constexpr int64_t kRowsAtOnce = 4;
  for (int64_t row = rows.first; row < rows.end; row += kRowsAtOnce) {
    const int64_t count = rows.end - row < kRowsAtOnce ? rows.end - row : kRowsAtOnce;
    for (int64_t c = 0; c < rows.channels; c += kLanes) {
      auto state = begin(c);
      for (int64_t i = 0; i < count; ++i) {
        use(state, row + i, c,
            (row + kRowsAtOnce) * rows.channels + (c * kRowsAtOnce + i * kLanes));
      }
      end(state, c);
    }
  }
}

template <class Use>
void for_each_vector(const Rows rows, const Use& use) {
  for (int64_t row = rows.first; row < rows.end; ++row) {
    for (int64_t c = 0; c < rows.channels; c += kLanes) use(row * rows.channels + c, c);
  }
  finish_stores();
}

/// Four rows at a time look to the processor like four short streams, which it does not foresee.
template <class T>
void fetch(const T* values, int64_t ahead) {
  constexpr int64_t kFurther = 512;
  __builtin_prefetch(values + ahead + kFurther);
}

struct TwoSums {
  Floats first;
  Floats second;
};

}  // namespace

template <class T>
void RowLoops<T>::add_rows(const Rows& rows, const T* x, const float* mean, float* sums) {
  fold_rows(
      rows, [=](int64_t c) { return load(sums + c); },
      [=](Floats& sum, int64_t row, int64_t c, int64_t ahead) {
        const int64_t at = row * rows.channels + c;
        fetch(x, ahead);
        if (mean == nullptr) {
          sum += load(x + at);
        } else {
          const Floats distance = load(x + at) - load(mean + c);
          sum = multiply_add(distance, distance, sum);
        }
      },
      [=](Floats sum, int64_t c) { store(sums + c, sum); });
}

template <class T>
void RowLoops<T>::normalise(const Rows& rows, const Normalising<T>& step, T* y) {
  for_each_vector(rows, [step, y](int64_t at, int64_t c) {
    Floats z = multiply_add(load(step.x + at), load(step.scale + c), load(step.shift + c));
    if (step.residual != nullptr) z += load(step.residual + at);
    store(y + at, activate(z, step.activation), step.bypasses_cache);
  });
}

template <class T>
void RowLoops<T>::reduce_gradient(const Rows& rows, const Normalising<T>& step, const T* gradient,
                                  int64_t stride, const float* mean, const T* y, T* inner,
                                  float* sums, float* products) {
  fold_rows(
      rows,
      [=](int64_t c) { return TwoSums{.first = load(sums + c), .second = load(products + c)}; },
      [=](TwoSums& totals, int64_t row, int64_t c, int64_t ahead) {
        const int64_t at = row * rows.channels + c;
        fetch(step.x, ahead);
        fetch(gradient, ahead + (row + 4) * (stride - rows.channels));
        if (y != nullptr) fetch(y, ahead);
        const Floats x = load(step.x + at);
        const Floats z = y != nullptr ? load(y + at)
                                      : multiply_add(x, load(step.scale + c), load(step.shift + c));
        const Floats g = through(load(gradient + row * stride + c), z, step.activation);
        if (inner != nullptr) store(inner + at, g);
        totals.first += g;
        totals.second = multiply_add(x - load(mean + c), g, totals.second);
      },
      [=](const TwoSums& totals, int64_t c) {
        store(sums + c, totals.first);
        store(products + c, totals.second);
      });
}

template <class T>
void RowLoops<T>::input_gradient(const Rows& rows, const Normalising<T>& step, const T* gradient,
                                 const float* mean, const float* offset, const float* slope,
                                 T* result) {
  for_each_vector(rows, [=](int64_t at, int64_t c) {
    const Floats x = load(step.x + at);
    const Floats scale = load(step.scale + c);
    const Floats g =
        through(load(gradient + at), multiply_add(x, scale, load(step.shift + c)), step.activation);
    store(result + at, (g - load(offset + c) - (x - load(mean + c)) * load(slope + c)) * scale,
          step.bypasses_cache);
  });
}

template <class T>
void RowLoops<T>::scale_gradients(const Rows& rows, const T* x, const float* gate,
                                  const T* gradient, T* x_gradient, float* gate_gradient) {
  for_each_vector(rows, [=](int64_t at, int64_t c) {
    const Floats g = load(gradient + at);
    store(x_gradient + at, g * load(gate + c));
    store(gate_gradient + c, multiply_add(g, load(x + at), load(gate_gradient + c)));
  });
}

template struct RowLoops<float>;
template struct RowLoops<uint16_t>;

}  // namespace cairn::avx2
