#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/device/device.h"
#include "cairn/device/gpus.h"
#include "cairn/dist/group.h"

namespace cairn {

/// What, beside the config and the data, decides a run's bits. It is saved with each checkpoint.
struct Layout {
  std::string build;
  std::string device;
  std::string hardware;
  int64_t ranks = 1;
  int64_t threads = 1;
  int64_t micro_batch = 1;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout, build, device, hardware, ranks, threads, micro_batch)

/// This rank's device, ready to compute on.
struct Workplace {
  std::unique_ptr<Device> device;
  Layout layout;  ///< Rank 0's, on all ranks.
  int64_t memory_limit = 0;

  /// The part of the limit that a forecast may fill.
  int64_t planning_room() const;
};

inline bool micro_batch_follows_memory(const Config& config) {
  return !config.train.micro_batch && !config.train.is_any_layout();
}

/// Binds the device, and chooses what this rank would have as the layout.
Workplace choose_workplace(const Config& config, const Placement& place, Gpus& gpus,
                           const std::optional<Layout>& saved);

/// Sets the threads, the kernels and the memory limit.
void prepare_workplace(Workplace& work, const Config& config, const Placement& place);

/// Both of those on all ranks, joining NCCL between them if there is need. Where the config says
/// `auto`, the checkpoint's values are used again.
Workplace set_up_device(Group& group, const Config& config, Gpus& gpus,
                        const std::optional<Checkpoint>& saved);

std::optional<Layout> saved_layout(const std::optional<Checkpoint>& checkpoint);

}  // namespace cairn
