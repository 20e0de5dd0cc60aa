#pragma once

#include <ATen/core/Tensor.h>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cairn/config/config.h"
#include "cairn/launch/dist_env.h"

namespace cairn {

class Device;

/// Completes a collective. On a GPU it makes the current stream wait, and not the host.
using Completion = std::function<void()>;

/// A rank has died or gone silent, so no collective can be made any more.
class LostContact : public PeerError {
 public:
  using PeerError::PeerError;
};

/// The other end of messages between two ranks. Only those with the same tag meet.
struct Channel {
  int rank = 0;
  int tag = 0;
  /// When it runs out, all connections close. A rank that is lost ends a wait in any case.
  double timeout_s = 1e9;
};

/// What moves tensors between the ranks, under `ProcessGroup`, which describes each method. Tensors
/// are contiguous. Losing a peer throws `LostContact`.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual Completion all_reduce_async(const at::Tensor& tensor) = 0;
  virtual Completion broadcast_async(const at::Tensor& tensor, int root) = 0;
  virtual Completion all_to_all_async(const at::Tensor& from, const at::Tensor& into) = 0;
  virtual Completion all_gather_async(const at::Tensor& tensor) = 0;
  virtual void send(const Channel& to, const at::Tensor& bytes) = 0;
  virtual void receive(const Channel& from, const at::Tensor& bytes) = 0;
  virtual void confirm_sums() {}

  /// Prepares for tensors on the device, which travel by its own library or else through the host.
  /// `processes` has each rank's `PeerProcess::describe_own`.
  virtual void connect_device(const Config& /*config*/, const Device& /*device*/,
                              bool /*uses_own_library*/,
                              const std::vector<std::string>& /*processes*/) {}
  /// Closes the device's library. The host's collectives go on until the transport is destroyed.
  virtual void disconnect_device() {}
};

/// Joins the other processes through c10d: a store, Gloo for the host, and later the device's
/// library.
std::unique_ptr<Transport> join_c10d(const DistEnv& env, double timeout_s);

}  // namespace cairn
