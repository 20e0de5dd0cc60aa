#include "cairn/kernels/support.h"

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>

#include "cairn/kernels/gpu/launcher.h"

namespace cairn::kernels {
namespace {

std::atomic<bool> kernels_enabled{true};
std::atomic<bool> gpu_kernels_enabled{false};

/// ATen's own finding, which a checkpoint records as its hardware.
bool has_avx2() {
  static const bool found = at::get_cpu_capability().starts_with("AVX");
  return found;
}

}  // namespace

void set_enabled(bool enabled) {
  kernels_enabled = enabled;
}

void set_gpu_enabled(bool enabled) {
  gpu_kernels_enabled = enabled;
}

bool has_gpu_kernels(at::Device device) {
  return gpu::find_launcher(device) != nullptr;
}

bool uses_gpu_kernels(at::Device device) {
  return gpu_kernels_enabled && has_gpu_kernels(device);
}

bool uses_cpu_kernels(at::Device device) {
  return kernels_enabled && device.is_cpu();
}

bool are_enabled_for(const at::Tensor& tensor) {
  return uses_cpu_kernels(tensor.device()) && tensor.dim() == 4 && tensor.numel() > 0;
}

bool can_vectorise(const at::Tensor& tensor) {
  return has_avx2() && are_enabled_for(tensor) && tensor.size(1) % 8 == 0 &&
         (tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kBFloat16) &&
         tensor.is_contiguous(at::MemoryFormat::ChannelsLast);
}

bool can_multiply(const at::Tensor& tensor) {
  return has_avx2() && uses_cpu_kernels(tensor.device()) && tensor.scalar_type() == at::kFloat &&
         !at::autocast::is_autocast_enabled(at::kCPU) && tensor.dim() > 0 && tensor.numel() > 0 &&
         tensor.size(-1) % 8 == 0;
}

std::vector<int64_t> row_starts(int64_t count, int64_t stride) {
  std::vector<int64_t> starts(static_cast<size_t>(count));
  for (int64_t row = 0; int64_t& start : starts) start = stride * row++;
  return starts;
}

const avx2::Products& matrix_products() {
  static const bool has_avx512 = at::get_cpu_capability() == "AVX512";
  return has_avx512 ? avx2::products_for_avx512() : avx2::products_for_avx2();
}

at::Tensor channels_last(const at::Tensor& tensor) {
  return tensor.contiguous(at::MemoryFormat::ChannelsLast);
}

int64_t part_count() {
  return at::get_num_threads();
}

void in_parts(int64_t count, const std::function<void(int64_t, int64_t, int64_t)>& work) {
  const int64_t each = (count + part_count() - 1) / part_count();
  std::atomic<bool> lacked_memory = false;
  std::function<void(int64_t)> run = [&](int64_t part) {
    try {
      work(part, part * each, std::min(count, (part + 1) * each));
    } catch (const std::bad_alloc&) {
      lacked_memory = true;
    }
  };
  // at::parallel_for is a template, and would need this library to be built with LibTorch's OpenMP.
  const auto run_parts = [](int64_t first, int64_t end, void* context) {
    for (int64_t part = first; part < end; ++part) (*static_cast<decltype(run)*>(context))(part);
  };
  TORCH_CHECK(torch_parallel_for(0, (count + each - 1) / each, 1, run_parts, &run) == 0,
              "a kernel failed");
  TORCH_CHECK_WITH(OutOfMemoryError, !lacked_memory, "the system refused a kernel's tables");
}

}  // namespace cairn::kernels
