#pragma once

#include <map>

#include "cairn/interpreter/program.h"

namespace cairn {

/// Which slots may share memory, and which steps write to that memory. A fused step counts
/// as writing to nothing.
class Effects {
 public:
  explicit Effects(const Program& program);

  /// Returns the first slot whose memory this one may share.
  size_t base_of(size_t slot) const { return bases_[slot]; }

  /// Whether a step from `first` to before `end` may write to the slot's memory.
  bool is_written(size_t slot, size_t first, size_t end) const;

 private:
  std::vector<size_t> bases_;
  std::vector<std::vector<size_t>> writers_;  ///< By base, in rising order.
};

/// Returns the slots that the step writes to. Running statistics count.
std::vector<size_t> written_slots(const Step& step);

/// How a program changes its buffers.
struct BufferUpdates {
  /// For each buffer that it changes, the share of the old value that is left after one run. That
  /// is one minus the momentum for a running statistic, 1 for a sum, and 0 for anything else.
  std::map<std::string, double> decays;
  /// Whether all of them belong to normalisation layers, whose results do not depend on them.
  bool are_statistics = true;
};

BufferUpdates find_buffer_updates(const Program& program);

/// Whether the program's results depend on the order in which its tensors lie in memory.
bool depends_on_strides(const Program& program);

}  // namespace cairn
