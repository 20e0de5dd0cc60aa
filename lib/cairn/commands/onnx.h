#pragma once

#include "cairn/core/json.h"
#include "cairn/setup/trained_model.h"

namespace cairn {

/// Writes the model as an ONNX file with a free batch size, by way of Python. It fails, and writes
/// nothing, unless ONNX Runtime then gives Cairn's own outputs. `description` goes into the file's
/// metadata.
void write_onnx(FileSystem& files, const TrainedModel& trained, const Json& description,
                const Path& output);

}  // namespace cairn
