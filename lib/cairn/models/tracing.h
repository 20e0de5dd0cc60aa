#pragma once

#include "cairn/core/file_system.h"
#include "cairn/models/model.h"

namespace cairn {

/// Writes what the model does to `example` as a TorchScript file on the local disk, with the
/// weights in it. The model must be on the CPU and in evaluation mode, with Cairn's kernels off. It
/// cannot be trained afterwards.
void save_trace(Model& model, const at::Tensor& example, const Path& path);

}  // namespace cairn
