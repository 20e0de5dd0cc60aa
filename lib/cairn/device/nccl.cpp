#include "cairn/device/nccl.h"

#include <torch/csrc/cuda/nccl.h>

#include <cstdlib>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::ProcessGroupNCCL;
#else  // LibTorch 2.16 has another implementation in its place.
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
#endif

#include "cairn/core/error.h"

namespace cairn {
namespace {

/// The size of c10d's options depends on nccl.h, and LibTorch would write past smaller ones.
void require_libtorchs_header() {
  const uint64_t theirs = torch::cuda::nccl::version();  // That of the header it was built with.
  const uint64_t major = theirs >> 32U;
  const uint64_t minor = (theirs >> 16U) & 0xFFFFU;
  if (NCCL_VERSION(major, minor, 0) <= NCCL_VERSION_CODE) return;
  refuse("this Cairn was built with the nccl.h of NCCL ", NCCL_MAJOR, ".", NCCL_MINOR,
         ", and its LibTorch with that of ", major, ".", minor, "; build it again with ",
         "-DCAIRN_NCCL_INCLUDE_DIR=FOLDER for that version, or set dist.backend to gloo");
}

}  // namespace

BackendPtr join_nccl(const CollectiveSetup& setup, at::Device device) {
  require_libtorchs_header();
  const DistEnv& env = setup.env;
  if (env.is_single_node()) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  // After an error, c10d is to abort the collectives but leave the process alive, so that it can
  // save. torchrun's default would end it.
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2", /*overwrite=*/1);
  // Otherwise each algorithm takes its buffers at the first collective that uses it.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0);
  if (setup.deterministic) {
    // Switches that add in the network do not promise an order.
    setenv("NCCL_NVLS_ENABLE", "0", /*overwrite=*/0);
    setenv("NCCL_COLLNET_ENABLE", "0", /*overwrite=*/0);
  }
  const auto options = NcclBackend::Options::create();
  options->timeout = setup.timeout;
  BackendPtr backend =
      c10::make_intrusive<NcclBackend>(c10::make_intrusive<c10d::PrefixStore>("nccl", setup.store),
                                       env.rank, env.world_size, options);
  backend->eagerConnectSingleDevice(device);
  return backend;
}

std::string nccl_version() {
  return c10d::getNcclVersion();
}

}  // namespace cairn
