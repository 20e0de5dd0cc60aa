#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Version.h>
#include <ATen/ops/empty.h>

#include "cairn/device/device.h"

namespace cairn {
namespace {

class CpuUpload final : public Upload {
 public:
  explicit CpuUpload(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {}
  std::vector<at::Tensor> take() override { return std::move(tensors_); }
  void wait_until_read() override {}

 private:
  std::vector<at::Tensor> tensors_;
};

class CpuDevice final : public Device {
 public:
  at::Device where() const override { return at::kCPU; }
  std::string hardware() const override { return "CPU with " + at::get_cpu_capability(); }
  void bind_thread() override {}

  at::Tensor staging_buffer(at::IntArrayRef sizes, at::ScalarType type) override {
    return at::empty(sizes, type);
  }

  std::unique_ptr<Upload> upload(std::vector<at::Tensor> host) override {
    return std::make_unique<CpuUpload>(std::move(host));
  }

  void seed_random(uint64_t key) override {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    generator.set_current_seed(key);
  }
};

}  // namespace

std::unique_ptr<Device> make_cpu_device() {
  return std::make_unique<CpuDevice>();
}

}  // namespace cairn
