#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace cairn {

using BlockFunction = std::function<at::Tensor(const at::Tensor&)>;

/// Activation checkpointing: `block(input)`, keeping only the input for backward, which runs the
/// block again with the same random numbers and precision. The gradients have the same bits.
///
/// The block must not overwrite its input, and must outlive backward. Its second run changes its
/// buffers again, which `BufferJournal` undoes.
at::Tensor run_and_recompute(BlockFunction block, const at::Tensor& input);

}  // namespace cairn
