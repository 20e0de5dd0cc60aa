#pragma once

#include <memory>

#include "cairn/device/gpus.h"
#include "cairn/dist/process_group.h"
#include "cairn/setup/layout.h"

namespace cairn {

/// This rank's device, ready to compute on.
struct RankContext {
  std::unique_ptr<Device> device;
  /// Whether all ranks have the same hardware and libraries, and so round alike.
  bool ranks_are_alike = true;
  Layout layout;  ///< The same on all ranks.
  DistEnv env;    ///< This rank's place, or in a plan that of the rank which is planned for.
  int64_t memory_limit = 0;
  int64_t free_share = 0;  ///< What was free for this rank's tensors at the start.

  /// The part of the limit that an estimator may fill.
  int64_t planning_room() const;
  /// The least limit that gives an estimator that much room.
  int64_t limit_with_room_for(int64_t bytes) const;
};

/// What the tensors of one of `sharers` ranks could take of the device now. On a GPU it leaves room
/// for the kernels that libraries load later.
int64_t free_share_of(const Device& device, int64_t sharers);

/// Binds a device, and sets the threads, the kernels and the memory limit, for a process that works
/// alone. It acts as rank 0 of `job`, which may have more ranks than this machine has GPUs.
RankContext set_up_single_process(const Config& config, const DistEnv& job, Gpus& gpus);

/// Prepares the device of every rank of a group, and connects the devices to each other. Where the
/// config says `auto`, the checkpoint's values are used again.
RankContext set_up_device(ProcessGroup& group, const Config& config, Gpus& gpus,
                          const std::optional<Checkpoint>& saved);

/// For a start that has chosen another checkpoint since it set up its devices. It is collective.
void follow_checkpoint(RankContext& context, ProcessGroup& group, const Config& config,
                       const std::optional<Checkpoint>& saved);

}  // namespace cairn
