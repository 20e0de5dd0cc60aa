#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cairn/dist/line.h"
#include "cairn/launch/peer_process.h"
#include "cairn/launch/watchdog.h"

namespace cairn {

/// One or more ranks ran out of memory, and nothing else went wrong. It is thrown on all of them,
/// so they can recover together.
class SharedOutOfMemory : public Error {
 public:
  SharedOutOfMemory(int rank, const std::string& detail, bool is_here)
      : Error(ExitCode::kFailed, cat("rank ", rank, " ran out of memory: ", detail)),
        rank_(rank),
        detail_(std::make_shared<const std::string>(detail)),
        is_here_(is_here) {}

  /// The lowest that ran out, and what its allocator said.
  int rank() const { return rank_; }
  const std::string& detail() const { return *detail_; }
  /// Whether this rank is among those that ran out.
  bool is_here() const { return is_here_; }

 private:
  int rank_;
  std::shared_ptr<const std::string> detail_;  ///< Shared, so that copying the error cannot throw.
  bool is_here_;
};

/// All ranks of a run. One process started by hand is a group of one, and opens no socket.
///
/// Every rank must make the same calls in the same order. Host tensors travel over Gloo, and those
/// on the device over the backend of `connect_device`. Losing a peer throws `LostContact`.
class ProcessGroup {
 public:
  /// Joins the store and the Gloo control group, and starts the watchdog. It touches no GPU.
  /// `timeout_s` holds until `connect_device`.
  explicit ProcessGroup(DistEnv env, double timeout_s = Config().dist.timeout_s);
  /// Makes a rank of a group that is connected in some other way.
  ProcessGroup(DistEnv env, std::unique_ptr<Transport> transport);
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup();

  const DistEnv& env() const { return env_; }
  int rank() const { return env_.rank; }
  int size() const { return env_.world_size; }
  bool is_leader() const { return rank() == 0; }

  /// Whether rank 0 is on this machine and runs. It makes no collective.
  bool sees_leader_running() const;

  /// Applies `config.dist`, and joins the device's backend. Returns the backend's name.
  std::string connect_device(const Config& config, const Device& device);

  /// From now on, a launched rank that makes no progress for the timeout ends as frozen.
  void expect_progress();

  /// Starts summing a contiguous tensor over the ranks, in place.
  Completion all_reduce_async(const at::Tensor& tensor);

  /// Sums a contiguous tensor over the ranks in place, and waits for the result.
  void all_reduce(const at::Tensor& tensor);

  /// Returns only if all sums so far are known to hold every rank's share, and otherwise throws
  /// `LostContact`. Every rank calls it after it has waited for its device, and before it acts on
  /// a sum from there.
  void confirm_sums();

  /// Overwrites a contiguous tensor with rank 0's.
  void broadcast_tensor(const at::Tensor& tensor);

  /// Starts overwriting it with that rank's.
  Completion broadcast_async(const at::Tensor& tensor, int root);

  /// It is no collective, and needs several ranks.
  Line line(const Channel& channel) const { return {transport_, channel}; }

  // The next two need several ranks, and flat tensors that have an equal slice for each.

  /// Starts sending each rank its slice of `from`, and filling `into` with what they send.
  Completion all_to_all_async(const at::Tensor& from, const at::Tensor& into);
  /// Starts overwriting each other rank's slice with the values that it has there.
  Completion all_gather_async(const at::Tensor& tensor);

  /// Returns rank 0's value on every rank. It is a string of any bytes, or converts to and from
  /// JSON.
  template <class Value>
  Value broadcast(const Value& value) {
    if constexpr (std::is_same_v<Value, std::string>) {
      return broadcast_bytes(value);
    } else {
      return Json::parse(broadcast_bytes(json_text(value))).template get<Value>();
    }
  }

  /// Returns each rank's value, in rank order. It takes the types that `broadcast` takes.
  template <class Value>
  std::vector<Value> gather(const Value& value) {
    if constexpr (std::is_same_v<Value, std::string>) {
      return gather_bytes(value);
    } else {
      std::vector<Value> values;
      for (const std::string& text : gather_bytes(json_text(value))) {
        values.push_back(Json::parse(text).template get<Value>());
      }
      return values;
    }
  }

  /// Returns whether any rank says so.
  bool any(bool says);
  /// Returns the least of the ranks' values.
  int64_t min(int64_t value);

  /// Runs `work`, which must issue no collective. If it throws on any rank, this throws on all.
  /// If all those errors are `c10::OutOfMemoryError`, it throws `SharedOutOfMemory`.
  void all_or_none(const std::function<void()>& work);

  /// Runs `work` on rank 0 alone. If it throws there, this throws on all ranks.
  void on_leader(const std::function<void()>& work);

  /// Waits for all ranks and closes the connections. Without it, as after an error, they are left
  /// for the process's exit to close, since closing may wait for peers that are gone.
  void shutdown();

 private:
  std::string broadcast_bytes(std::string bytes);
  std::vector<std::string> gather_bytes(const std::string& bytes);

  /// Runs each kind of collective once, so that the library has its buffers before the free memory
  /// is measured. With `exchanges`, that includes the all-to-all and the all-gather.
  void warm_up_collectives(at::Device device, bool exchanges);

  DistEnv env_;
  std::optional<Watchdog> watchdog_;
  std::shared_ptr<Transport> transport_;  ///< Null in a process that was started by hand.
  std::optional<PeerProcess> leader_;
};

}  // namespace cairn
