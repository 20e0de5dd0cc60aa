// The driver, the devices, their contexts, and errors.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "null_cuda/machine.h"

namespace cairn::null_cuda {
namespace {

constexpr int64_t kContextBytes = 300 * kMiB;

thread_local int thread_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

struct Contexts : std::set<int> {};

cudaError_t driver_status() {
  const bool is_too_old = settings().driver / 1000 < CUDART_VERSION / 1000;
  if (is_too_old) return set_error(cudaErrorInsufficientDriver);
  return settings().gpus == 0 ? set_error(cudaErrorNoDevice) : cudaSuccess;
}

/// The sizes are an H100's.
cudaDeviceProp device_properties() {
  cudaDeviceProp card{};
  std::string_view("Null GPU").copy(std::data(card.name), sizeof card.name);
  card.major = settings().capability / 10;
  card.minor = settings().capability % 10;
  card.totalGlobalMem = static_cast<size_t>(settings().memory);
  card.multiProcessorCount = 132;
  card.warpSize = 32;
  card.maxThreadsPerBlock = 1024;
  card.maxThreadsPerMultiProcessor = 2048;
  card.maxBlocksPerMultiProcessor = 32;
  std::ranges::copy(std::initializer_list<int>{1024, 1024, 64}, std::data(card.maxThreadsDim));
  std::ranges::copy(std::initializer_list<int>{INT32_MAX, 65535, 65535},
                    std::data(card.maxGridSize));
  card.sharedMemPerBlock = size_t{48} * 1024;
  card.sharedMemPerBlockOptin = size_t{227} * 1024;
  card.sharedMemPerMultiprocessor = size_t{228} * 1024;
  card.regsPerBlock = card.regsPerMultiprocessor = 65536;
  card.l2CacheSize = 50 * kMiB;
  return card;
}

}  // namespace

cudaError_t set_error(cudaError_t error) {
  return last_error = error;
}

int enter_device() {
  const auto lock = lock_machine();
  if (immortal<Contexts>().insert(thread_device).second) {
    trace("context", thread_device);
    take_for_library(thread_device, kContextBytes);
  }
  return thread_device;
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(misc-use-internal-linkage)
extern "C" {

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return last_error;
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorNoDevice ? "no CUDA-capable device is detected"
                                    : "the null runtime refused a call";
}

const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "cudaErrorMemoryAllocation" : "cudaErrorUnknown";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const cudaError_t status = driver_status();
  *count = status == cudaSuccess ? settings().gpus : 0;
  return status;
}

cudaError_t cudaGetDevice(int* device) {
  *device = thread_device;
  return driver_status();
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= settings().gpus) return set_error(cudaErrorInvalidDevice);
  thread_device = device;
  enter_device();  // From CUDA 12 on, this call alone makes a context.
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = device_properties();
  return driver_status();
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const cudaDeviceProp card = device_properties();
  const std::map<cudaDeviceAttr, int> known{
      {cudaDevAttrComputeCapabilityMajor, card.major},
      {cudaDevAttrComputeCapabilityMinor, card.minor},
      {cudaDevAttrMultiProcessorCount, card.multiProcessorCount},
      {cudaDevAttrMaxThreadsPerMultiProcessor, card.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxGridDimX, card.maxGridSize[0]},
      {cudaDevAttrWarpSize, card.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, card.maxThreadsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, card.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, card.sharedMemPerMultiprocessor}};
  if (!known.contains(attribute)) {
    return refuse(cudaErrorInvalidValue, "no device attribute " + std::to_string(attribute));
  }
  *value = known.at(attribute);
  return cudaSuccess;
}

// LibTorch asks this before it returns a thread to a device, so as to make no context there.
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  const auto lock = lock_machine();
  *flags = 0;
  *is_active = static_cast<int>(immortal<Contexts>().contains(device));
  return 0;
}

int cuCtxGetCurrent(void** context) {
  const auto lock = lock_machine();
  *context = immortal<Contexts>().contains(thread_device) ? &immortal<Contexts>() : nullptr;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  cudaSetDevice(device);
  return cuCtxGetCurrent(context);
}

// LibTorch looks all of its functions up at once, and calls only a few.
cudaError_t cudaGetDriverEntryPointByVersion(const char* /*name*/, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = reinterpret_cast<void*>(+[] { return 0; });
  if (result != nullptr) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}
}
// NOLINTEND(misc-use-internal-linkage)
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace cairn::null_cuda
