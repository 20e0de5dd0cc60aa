#include <ATen/Context.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>

#include "cairn/core/error.h"
#include "cairn/device/device.h"
#include "cairn/device/gpus.h"

namespace cairn {
namespace {

class CudaUpload final : public Upload {
 public:
  CudaUpload(const std::vector<at::Tensor>& host, c10::cuda::CUDAStream side)
      : index_(side.device_index()) {
    const c10::cuda::CUDAStreamGuard on_side(side);
    for (const at::Tensor& tensor : host) {
      tensors_.push_back(tensor.to(side.device(), tensor.scalar_type(), /*non_blocking=*/true));
    }
    copied_.record(side);
  }

  std::vector<at::Tensor> take() override {
    const c10::cuda::CUDAStream compute = c10::cuda::getCurrentCUDAStream(index_);
    copied_.block(compute);
    // They belong to the side stream, which must not reuse them while this one still reads.
    for (const at::Tensor& tensor : tensors_) tensor.record_stream(compute);
    return std::move(tensors_);
  }

  void wait_until_read() override { copied_.synchronize(); }

 private:
  c10::DeviceIndex index_;
  std::vector<at::Tensor> tensors_;
  at::cuda::CUDAEvent copied_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(c10::DeviceIndex index)
      : index_(index), side_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index)) {}

  at::Device where() const override { return {at::kCUDA, index_}; }

  std::string hardware() const override {
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index_));
    return std::data(properties.name);
  }

  void bind_thread() override { C10_CUDA_CHECK(cudaSetDevice(index_)); }

  at::Tensor staging_buffer(at::IntArrayRef sizes, at::ScalarType type) override {
    return at::empty(sizes, at::TensorOptions(type).pinned_memory(true));
  }

  std::unique_ptr<Upload> upload(std::vector<at::Tensor> host) override {
    return std::make_unique<CudaUpload>(host, side_);
  }

  std::function<void()> download(const std::vector<at::Tensor>& from,
                                 const std::vector<at::Tensor>& to) override {
    const auto copied = beside_compute([&] {
      for (size_t i = 0; i < from.size(); ++i) to[i].copy_(from[i], /*non_blocking=*/true);
    });
    return [copied] { copied->synchronize(); };
  }

  std::function<void()> capture(std::function<void()> work) override {
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    beside_compute([&] {
      // cuDNN and cuBLAS choose and allocate on first use, which a capture forbids.
      for (int i = 0; i < 2; ++i) work();
      side_.synchronize();
      release_cache();
      // The graphs run one at a time, so they share their memory. Other threads go on using the
      // GPU.
      const auto other = last_graph_.lock();
      graph->capture_begin(other ? other->pool() : at::cuda::MempoolId_t{0, 0},
                           cudaStreamCaptureModeThreadLocal);
      work();
      graph->capture_end();
    });
    last_graph_ = graph;
    return [graph] { graph->replay(); };
  }

  void seed_random(uint64_t key) override {
    at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator(index_);
    generator.set_current_seed(key);  // Also rewinds the Philox offset.
  }

  MemoryUse memory_use() const override {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(index_);
    // The first of each is the total over the allocator's pools.
    return {.live = stats.allocated_bytes.front().current,
            .peak_live = stats.allocated_bytes.front().peak,
            .peak_held = stats.reserved_bytes.front().peak};
  }

  void reset_peak() override { c10::cuda::CUDACachingAllocator::resetPeakStats(index_); }
  int64_t free_bytes() const override { return static_cast<int64_t>(ask_driver().free); }

  void set_limit(int64_t bytes) override {
    const double share = static_cast<double>(bytes) / static_cast<double>(ask_driver().total);
    c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(share, 1.0), index_);
  }

  void release_cache() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

 private:
  struct DriverMemory {
    size_t free = 0;
    size_t total = 0;
  };

  /// Queues `work` on the side stream, between what the compute stream has so far and what it gets
  /// later.
  std::shared_ptr<at::cuda::CUDAEvent> beside_compute(const std::function<void()>& work) {
    const c10::cuda::CUDAStream compute = c10::cuda::getCurrentCUDAStream(index_);
    at::cuda::CUDAEvent ready;
    ready.record(compute);
    ready.block(side_);
    const c10::cuda::CUDAStreamGuard on_side(side_);
    work();
    auto done = std::make_shared<at::cuda::CUDAEvent>();
    done->record(side_);
    done->block(compute);
    return done;
  }

  DriverMemory ask_driver() const {
    const c10::cuda::CUDAGuard here(index_);
    DriverMemory memory;
    C10_CUDA_CHECK(cudaMemGetInfo(&memory.free, &memory.total));
    return memory;
  }

  c10::DeviceIndex index_;
  c10::cuda::CUDAStream side_;
  std::weak_ptr<at::cuda::CUDAGraph> last_graph_;
};

class CudaGpus final : public Gpus {
 public:
  GpuSurvey survey() override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0) return {.count = count, .why_none = ""};
    cudaGetLastError();  // Clears it, or the next call would report it again.
    if (status == cudaErrorInsufficientDriver) {
      return {.why_none = cat("there is no NVIDIA driver, or it is too old for CUDA ",
                              CUDART_VERSION / 1000, ".", CUDART_VERSION % 1000 / 10)};
    }
    return {.why_none = cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status)};
  }

  std::unique_ptr<Device> open(int index) override {
    // cuBLAS is deterministic only with a fixed workspace, which it sizes on first use.
    setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*overwrite=*/0);
    C10_CUDA_CHECK(cudaSetDevice(index));
    at::globalContext().lazyInitDevice(at::kCUDA);
    return std::make_unique<CudaDevice>(static_cast<c10::DeviceIndex>(index));
  }
};

}  // namespace

Gpus& system_gpus() {
  static CudaGpus gpus;
  return gpus;
}

}  // namespace cairn
