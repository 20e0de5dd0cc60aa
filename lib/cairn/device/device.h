#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace cairn {

/// Host tensors on their way to the device.
class Upload {
 public:
  virtual ~Upload() = default;
  /// The tensors on the device, ready for any work queued after this call. Call it once. On the
  /// CPU they are the host tensors themselves.
  virtual std::vector<at::Tensor> take() = 0;
  /// Returns when the copy no longer reads the host tensors.
  virtual void wait_until_read() = 0;
};

/// Bytes of tensors. The peaks are since the last reset.
struct MemoryUse {
  int64_t live = 0;
  int64_t peak_live = 0;
  /// What the allocator took from the device, which on CUDA includes its cache.
  int64_t peak_held = 0;
};

/// The one device that a rank computes on.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device where() const = 0;
  /// The hardware's name, or "CPU" and its vector instructions. Kernels, and so bits, depend on it.
  virtual std::string hardware() const = 0;

  /// CUDA's current device is per thread, so each new thread calls this before anything else.
  virtual void bind_thread() = 0;

  /// Host memory that uploads quickly.
  virtual at::Tensor staging_buffer(at::IntArrayRef sizes, at::ScalarType type) = 0;
  /// Starts a copy that overlaps the work already queued.
  virtual std::unique_ptr<Upload> upload(std::vector<at::Tensor> host) = 0;

  /// Starts copying tensors to staging buffers. Work that is queued later waits for it, and so does
  /// a thread that calls the result.
  virtual std::function<void()> download(const std::vector<at::Tensor>& from,
                                         const std::vector<at::Tensor>& to) {
    for (size_t i = 0; i < from.size(); ++i) to[i].copy_(from[i]);
    return [] {};
  }

  /// A function that does what `work` does, which on a GPU is a CUDA graph. `work` may be run a few
  /// times now. It must always do the same on the same tensors, and never wait for the device.
  virtual std::function<void()> capture(std::function<void()> work) { return work; }

  /// Restarts the generator that dropout draws from.
  virtual void seed_random(uint64_t key) = 0;

  virtual MemoryUse memory_use() const = 0;
  virtual void reset_peak() = 0;
  /// What tensors could take now, counting other processes and the container's limit.
  virtual int64_t free_bytes() const = 0;
  /// Holding more than this throws `c10::OutOfMemoryError`.
  virtual void set_limit(int64_t bytes) = 0;
  /// Gives back what the allocator holds and no tensor uses.
  virtual void release_cache() = 0;

  bool is_cuda() const { return where().is_cuda(); }
  std::string kind() const { return is_cuda() ? "cuda" : "cpu"; }
};

std::unique_ptr<Device> make_cpu_device();

/// Restarts the CPU's generator, which draws the initial weights for any device.
void seed_cpu_random(uint64_t key);

}  // namespace cairn
