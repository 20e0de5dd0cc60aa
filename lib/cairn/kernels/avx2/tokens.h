#pragma once

#include "cairn/kernels/avx2/loops.h"

// Loops for the layers of transformers, in fp32 on one thread. Counts are multiples of 8.
namespace cairn::avx2 {

/// Replaces the values with their GELU. Unless `slopes` is null, it gets the derivatives.
void apply_gelu(float* values, float* slopes, int64_t count);

/// Writes gradient * slopes, and adds each of its rows to `sums`.
void apply_slopes(const Rows& rows, const float* gradient, const float* slopes, float* result,
                  float* sums);

/// The fields are those of `NormForward`, with null for an undefined tensor.
struct NormInputs {
  const float* stream;
  const float* branch;
  const float* weight;
  const float* bias;
  float eps;
  float* sum;
  float* moments;
  float* output;
};
void add_and_normalise(const Rows& rows, const NormInputs& pass);

/// Likewise for `NormBackward`.
struct NormGradients {
  const float* sum;
  const float* moments;
  const float* weight;
  const float* gradient;
  const float* sum_gradient;
  float* stream_gradient;
  /// It adds the gradients of the weight, and then those of the bias, to these.
  float* affine_sums;
};
void back_through_norm(const Rows& rows, const NormGradients& pass);

/// Replaces the first `length` scores with the softmax of `scale` times them, and the rest of the
/// `count` with zeros. The scale is positive.
void apply_softmax(float* scores, int64_t length, int64_t count, float scale);

/// Replaces the gradient of those `shares` with that of their scores.
void back_through_softmax(const float* shares, float* gradient, int64_t count, float scale);

}  // namespace cairn::avx2
