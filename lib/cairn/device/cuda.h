#pragma once

#include <memory>
#include <string>

// Defined by cuda.cpp or no_cuda.cpp, whichever the build selects.
namespace cairn {

class Device;

struct GpuSurvey {
  int count = 0;  ///< Of visible GPUs.
  std::string why_none;
};

/// Creates no context on any GPU.
GpuSurvey survey_gpus();

/// Binds the calling thread to GPU `index`.
std::unique_ptr<Device> make_cuda_device(int index);

}  // namespace cairn
