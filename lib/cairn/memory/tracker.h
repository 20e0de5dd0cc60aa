#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/json.h"
#include "cairn/device/device.h"

namespace cairn {

enum class Phase : uint8_t { kBuild, kRestore, kTrain, kValidate, kSave };

const char* phase_name(Phase phase);

/// What stays on the device for the whole run.
struct StateBytes {
  int64_t parameters = 0;  ///< With the buffers.
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t ema = 0;
  /// For background saves. It is in host memory, and so on the device only if that is the CPU.
  int64_t snapshot = 0;
  bool snapshot_on_device = false;

  int64_t device_snapshot() const { return snapshot_on_device ? snapshot : 0; }
};

/// Where the memory is at a phase's peak.
struct PhaseMemory {
  Phase phase = Phase::kBuild;
  /// On a GPU, these are reserved bytes, less the cache that another phase left behind.
  int64_t peak = 0;
  StateBytes state;
  int64_t activations = 0;  ///< All that a pass allocates on top of what it starts with.

  Json to_json() const;
};

/// A table with a column for each phase.
std::string memory_table(const std::vector<PhaseMemory>& phases);

/// Records one rank's memory, phase by phase. It starts in `kBuild`.
class MemoryTracker {
 public:
  explicit MemoryTracker(Device& device);

  void set_state(const StateBytes& state) { state_ = state; }

  /// Ends the current phase.
  void enter(Phase phase);

  /// Ends the current phase and enters `kTrain`. Returns the fields of a `memory` event
  /// for each phase that ended since the last call.
  Json take_events();

  /// The current phase so far.
  PhaseMemory current();

  /// The device's figures since the last call. They still count towards the phase's peak.
  MemoryUse lap();

  /// Call it at the same point of each epoch. Returns a warning if more is in use than last time.
  std::optional<std::string> check_growth();

 private:
  Device& device_;
  StateBytes state_;
  Phase phase_ = Phase::kBuild;
  MemoryUse at_start_;
  std::map<Phase, int64_t> last_peaks_;
  MemoryUse highest_;
  Json events_ = Json::array();
  std::optional<int64_t> live_last_epoch_;
};

}  // namespace cairn
