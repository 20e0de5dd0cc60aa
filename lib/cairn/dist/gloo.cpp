// ProcessGroupGloo.hpp includes five of Gloo's headers, which LibTorch does not ship. The class
// holds Gloo's types only through pointers, and all that uses them is compiled into LibTorch, so
// the declarations in gloo_stubs/ are enough. They are not the real types: do not use them, and do
// not let another source file include that header.
#include <iostream>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "cairn/core/host.h"
#include "cairn/core/text.h"
#include "cairn/dist/backends.h"
#include "cairn/launch/sockets.h"

namespace cairn {
namespace {

/// Gloo greets on standard output from every rank, which would spoil `--json`.
class MutedOutput {
 public:
  MutedOutput() { std::cout.setstate(std::ios::failbit); }
  MutedOutput(const MutedOutput&) = delete;
  MutedOutput& operator=(const MutedOutput&) = delete;
  ~MutedOutput() { std::cout.clear(); }
};

}  // namespace

StorePtr join_store(const DistEnv& env, std::chrono::milliseconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<uint16_t>(env.master_port);
  options.isServer = env.serves_store();
  options.waitWorkers = false;
  options.timeout = timeout;
  if (options.isServer) options.masterListenFd = env.store_socket;
  // Left to itself, the store listens on every interface. It must if the other nodes know this one
  // by an address that it does not have, as behind a container's forwarded port.
  if (options.isServer && !env.store_socket &&
      (env.is_single_node() || is_own_address(env.master_addr))) {
    options.masterListenFd = listen_on(env.master_addr, env.master_port).socket.release();
  }
  return c10::make_intrusive<c10d::TCPStore>(env.master_addr, options);
}

BackendPtr join_gloo(const StorePtr& store, const DistEnv& env, std::chrono::milliseconds timeout) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(timeout);
  if (const auto interfaces = environment_variable("GLOO_SOCKET_IFNAME")) {
    options->devices.push_back(
        Gloo::createDeviceForInterface(interfaces->substr(0, interfaces->find(','))));
  } else {
    options->devices.push_back(Gloo::createDeviceForHostname(
        env.is_single_node() ? kLoopback : local_address_towards(env.master_addr)));
  }
  const MutedOutput muted;
  return c10::make_intrusive<Gloo>(c10::make_intrusive<c10d::PrefixStore>("gloo", store), env.rank,
                                   env.world_size, options);
}

}  // namespace cairn
