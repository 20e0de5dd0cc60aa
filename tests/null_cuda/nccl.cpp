// NCCL. Its collectives reach no other rank, so each finishes by itself unless a test stalls it.
#include <dlfcn.h>
#include <nccl.h>

#include <filesystem>

#include "null_cuda/machine.h"

struct ncclComm {  // NOLINT(readability-identifier-naming)
  int device = 0;
  int ranks = 0;
  int rank = 0;
};

namespace cairn::null_cuda {
namespace {

constexpr int64_t kBufferBytes = 400 * kMiB;

struct Collectives {
  bool is_aborted = false;
  bool is_waiting = false;  ///< One was queued while the file of `stalls` was there.
};

bool has_stall_file() {
  return !settings().stalls.empty() &&
         std::filesystem::exists(settings().stalls + "/stall-" + own_rank());
}

ncclResult_t enqueue_collective(const char* name, const void* buffer, size_t count,
                                ncclComm_t communicator, cudaStream_t stream) {
  const auto lock = lock_machine();
  if (count > 0 && device_holding(buffer) != communicator->device) {
    refuse(cudaErrorInvalidValue, std::string(name) + " is given another device's memory");
    return ncclInvalidArgument;
  }
  immortal<Collectives>().is_waiting = has_stall_file();
  return enqueue(stream, "collective", name) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

}  // namespace

bool is_stalled() {
  const auto lock = lock_machine();
  const auto& collectives = immortal<Collectives>();
  return collectives.is_waiting && !collectives.is_aborted && has_stall_file();
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

// It stands before `torch::cuda::nccl::version`.
uint64_t libtorchs_nccl() asm(
    "_ZN5torch4cuda4nccl7versionEv");  // NOLINT(misc-use-internal-linkage)

uint64_t libtorchs_nccl() {
  void* const real = dlsym(RTLD_NEXT, "_ZN5torch4cuda4nccl7versionEv");
  return reinterpret_cast<uint64_t (*)()>(real)() +
         (static_cast<uint64_t>(settings().nccl_ahead) << 16U);
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) {
  return "the null runtime refused a call";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) {
  return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId /*id*/,
                                    int rank, ncclConfig_t* /*config*/) {
  const int device = enter_device();
  if (!take_for_library(device, kBufferBytes)) return ncclUnhandledCudaError;
  *communicator = new ncclComm{.device = device, .ranks = ranks, .rank = rank};
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int* ranks) {
  *ranks = communicator->ranks;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t communicator, int* rank) {
  *rank = communicator->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommRegister(ncclComm_t /*communicator*/, void* buffer, size_t /*bytes*/,
                              void** handle) {
  *handle = buffer;
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t /*communicator*/, void* /*handle*/) {
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*communicator*/, ncclResult_t* error) {
  return *error = ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const auto lock = lock_machine();
  immortal<Collectives>().is_aborted = true;
  trace("abort", communicator->device);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* /*from*/, void* to, size_t count, ncclDataType_t /*type*/,
                           ncclRedOp_t /*operation*/, ncclComm_t communicator,
                           cudaStream_t stream) {
  return enqueue_collective("ncclAllReduce", to, count, communicator, stream);
}

ncclResult_t ncclAllGather(const void* /*from*/, void* to, size_t count, ncclDataType_t /*type*/,
                           ncclComm_t communicator, cudaStream_t stream) {
  return enqueue_collective("ncclAllGather", to, count, communicator, stream);
}

ncclResult_t ncclBcast(void* values, size_t count, ncclDataType_t /*type*/, int /*root*/,
                       ncclComm_t communicator, cudaStream_t stream) {
  return enqueue_collective("ncclBcast", values, count, communicator, stream);
}

ncclResult_t ncclBroadcast(const void* /*from*/, void* to, size_t count, ncclDataType_t type,
                           int root, ncclComm_t communicator, cudaStream_t stream) {
  return ncclBcast(to, count, type, root, communicator, stream);
}

ncclResult_t ncclAlltoAll(const void* /*from*/, void* to, size_t count, ncclDataType_t /*type*/,
                          ncclComm_t communicator, cudaStream_t stream) {
  return enqueue_collective("ncclAlltoAll", to, count, communicator, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t /*type*/, int /*peer*/,
                      ncclComm_t communicator, cudaStream_t stream) {
  return enqueue_collective("ncclSend", from, count, communicator, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t /*type*/, int /*peer*/,
                      ncclComm_t communicator, cudaStream_t stream) {
  return enqueue_collective("ncclRecv", to, count, communicator, stream);
}
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace cairn::null_cuda
