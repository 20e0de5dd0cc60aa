#pragma once

#include <string>
#include <vector>

namespace cairn {

/// Lines on the driver, on each GPU of the machine, and on the processes that hold its memory. They
/// come from nvidia-smi, which creates no context and works with a CPU build too.
std::vector<std::string> describe_nvidia_gpus();

}  // namespace cairn
