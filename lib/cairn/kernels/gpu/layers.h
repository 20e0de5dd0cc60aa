#pragma once

#include "cairn/kernels/kernels.h"
#include "cairn/kernels/norm_pass.h"

// The layers of kernels.h and tokens.h on a device that has a launcher. These never fall back on
// ATen.
namespace cairn::kernels::gpu {

/// Whether the tensor is channels-last features of a floating-point type, whose rows are whole
/// packs of 16 bytes.
bool takes(const at::Tensor& features);

/// The tensor itself if it is channels-last and begins on a pack, and otherwise such a copy.
at::Tensor packed(const at::Tensor& features);

/// The kernels must take the input, and the residual must be undefined or like it. Outside training
/// the result has no gradient.
at::Tensor batch_norm(const at::Tensor& input, const NormState& state, bool training,
                      Activation activation, const at::Tensor& residual);

/// The kernels must take the input, and the gate must have its type.
at::Tensor scale_channels(const at::Tensor& input, const at::Tensor& gate);

/// Whether the tensor is contiguous tokens of a floating-point type, which begin on a pack and
/// whose width is a multiple of 8.
bool takes_tokens(const at::Tensor& tokens);

/// The tensor itself if the kernels take it, and otherwise a contiguous copy.
at::Tensor packed_tokens(const at::Tensor& tokens);

void normalise_tokens(const NormForward& pass);
void normalise_tokens_backward(const NormBackward& pass);

/// Returns GELU(input + bias). The kernels must take both, and the bias must be in fp32.
at::Tensor biased_gelu(const at::Tensor& input, const at::Tensor& bias);

}  // namespace cairn::kernels::gpu
