#pragma once

#include "cairn/tasks/task.h"

namespace cairn {

/// Returns the boxes that a validation found, as COCO's file of results has them. It refuses any
/// task but detection.
Json coco_results(const Task& task, const EvalOutputs& outputs);

}  // namespace cairn
