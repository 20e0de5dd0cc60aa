#include <cstdlib>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "cairn/dist/backends.h"

namespace cairn {

BackendPtr join_nccl(const StorePtr& store, const Placement& place, at::Device device,
                     std::chrono::milliseconds timeout) {
  if (place.is_single_node()) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  BackendPtr backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(
      c10::make_intrusive<c10d::PrefixStore>("nccl", store), place.rank, place.world_size, options);
  // NCCL's buffers are allocated now, in every start, and not at whichever collective comes first.
  backend->eagerConnectSingleDevice(device);
  return backend;
}

}  // namespace cairn
