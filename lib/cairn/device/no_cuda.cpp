#include "cairn/core/error.h"
#include "cairn/device/device.h"
#include "cairn/device/gpus.h"

namespace cairn {
namespace {

class NoGpus final : public Gpus {
 public:
  GpuSurvey survey() override {
    return {.why_none = "this is a CPU build of Cairn",
            .remedy =
                "run `scripts/build.sh cuda`, and use the program that it prints; or with pip, "
                "install it again on this machine beside a PyTorch for CUDA"};
  }

  std::unique_ptr<Device> open(int index) override {
    refuse("cannot use GPU ", index, ": ", survey().why_none);
  }
};

}  // namespace

Gpus& system_gpus() {
  static NoGpus gpus;
  return gpus;
}

}  // namespace cairn
