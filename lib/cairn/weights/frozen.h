#pragma once

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/formats/tensor_file.h"

// Checkpoints leave out the frozen weights of a model from Python, since its file has them.
namespace cairn {

/// Returns the weights of the checkpoint together with the frozen ones. `config` is the
/// checkpoint's, and names the model's file.
std::unique_ptr<TensorFile> with_frozen_weights(std::unique_ptr<TensorFile> weights,
                                                const Checkpoint& checkpoint, const Config& config);

/// Refuses starting weights that have other values for the frozen ones, which no checkpoint of the
/// run could then give back.
void require_same_frozen(const TensorFile& file, const NamedTensors& frozen);

}  // namespace cairn
