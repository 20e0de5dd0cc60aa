#include "cairn/core/error.h"
#include "cairn/device/cuda.h"
#include "cairn/device/device.h"

namespace cairn {

GpuSurvey survey_gpus() {
  return {.why_none = "this is a CPU build of Cairn (`scripts/build.sh cuda` makes the other)"};
}

std::unique_ptr<Device> make_cuda_device(int index) {
  refuse("cannot use GPU ", index, ": ", survey_gpus().why_none);
}

}  // namespace cairn
