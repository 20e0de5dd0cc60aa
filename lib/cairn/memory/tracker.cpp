#include "cairn/memory/tracker.h"

#include <algorithm>
#include <array>
#include <iomanip>

#include "cairn/core/host_memory.h"
#include "cairn/core/text.h"

namespace cairn {

const char* phase_name(Phase phase) {
  constexpr std::array kNames{"build", "restore", "train", "validate", "save"};
  return kNames.at(static_cast<size_t>(phase));
}

Json PhaseMemory::to_json() const {
  const int64_t named = state.parameters + state.gradients + state.optimizer + state.ema +
                        state.device_snapshot() + activations;
  return {{"phase", phase_name(phase)},           {"peak_bytes", peak},
          {"parameters_bytes", state.parameters}, {"gradients_bytes", state.gradients},
          {"optimizer_bytes", state.optimizer},   {"ema_bytes", state.ema},
          {"snapshot_bytes", state.snapshot},     {"activations_bytes", activations},
          {"other_bytes", peak - named}};
}

std::string memory_table(const std::vector<PhaseMemory>& phases) {
  constexpr std::array kRows{"parameters", "gradients",   "optimizer", "ema",
                             "snapshot",   "activations", "other",     "peak"};
  constexpr int kWidth = 12;
  std::ostringstream table;
  table << std::left << std::setw(kWidth) << "phase" << std::right;
  for (const PhaseMemory& phase : phases) table << std::setw(kWidth) << phase_name(phase.phase);
  for (const char* row : kRows) {
    table << '\n' << std::left << std::setw(kWidth) << row << std::right;
    for (const PhaseMemory& phase : phases) {
      table << std::setw(kWidth)
            << format_bytes(phase.to_json().at(cat(row, "_bytes")).get<int64_t>());
    }
  }
  return table.str();
}

MemoryTracker::MemoryTracker(Device& device) : device_(device), at_start_(device.memory_use()) {
  device_.reset_peak();
}

MemoryUse MemoryTracker::lap() {
  const MemoryUse use = device_.memory_use();
  device_.reset_peak();
  highest_ = {.live = use.live,
              .peak_live = std::max(highest_.peak_live, use.peak_live),
              .peak_held = std::max(highest_.peak_held, use.peak_held),
              .held = use.held};
  return use;
}

PhaseMemory MemoryTracker::current() {
  lap();
  const bool computes = phase_ == Phase::kTrain || phase_ == Phase::kValidate;
  // Of the cache that a phase finds, it answers for what it held the last time. Training also
  // answers for what building left, which stays for the whole run.
  int64_t inherited = at_start_.held;
  if (const auto last = last_peaks_.find(phase_); last != last_peaks_.end()) {
    inherited = std::min(inherited, last->second);
  } else if (phase_ == Phase::kValidate || phase_ == Phase::kSave) {
    inherited = at_start_.live;
  }
  return {.phase = phase_,
          .peak = std::max(highest_.peak_live, inherited + highest_.peak_held - at_start_.held),
          .state = state_,
          .activations = computes ? highest_.peak_live - at_start_.live : 0};
}

void MemoryTracker::enter(Phase phase) {
  const PhaseMemory ended = current();
  last_peaks_[phase_] = ended.peak;
  Json event = ended.to_json();
  const ProcessMemory host = process_memory();
  event.update({{"reserved_bytes", highest_.peak_held},
                {"allocated_bytes", highest_.peak_live},
                {"live_bytes", highest_.live},
                {"free_bytes", device_.free_bytes()},
                {"host_bytes", host.resident},
                {"host_peak_bytes", host.peak_resident}});
  events_.push_back(std::move(event));
  phase_ = phase;
  at_start_ = highest_;
  highest_ = {};
}

Json MemoryTracker::take_events() {
  enter(Phase::kTrain);
  return std::exchange(events_, Json::array());
}

std::optional<std::string> MemoryTracker::check_growth() {
  // A library may keep a small buffer for each new shape that it meets.
  constexpr int64_t kNoise = int64_t{2} << 20;
  const int64_t live = device_.memory_use().live;
  const int64_t before = live_last_epoch_.value_or(live);
  // The mark stays while growth is below the noise, so that a slow leak adds up.
  const bool grew = live > before + kNoise;
  live_last_epoch_ = grew ? live : std::min(live, before);
  if (!grew) return std::nullopt;
  return cat("memory in use between epochs has grown from ", format_bytes(before), " to ",
             format_bytes(live), "; something is keeping tensors alive");
}

}  // namespace cairn
