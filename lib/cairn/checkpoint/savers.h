#pragma once

#include "cairn/checkpoint/state.h"

namespace cairn {

/// Which rank snapshots and writes each tensor of a state. In a sharded state that is its owner.
/// Otherwise the tensors are dealt evenly to as many ranks as the state is large enough for.
class Savers {
 public:
  /// It depends only on the tensors' names, sizes and owners.
  Savers(const StateList& state, int64_t ranks);

  /// The ranks below this number have a share.
  int count() const { return count_; }
  /// A tensor that the part does not list in `tensors` is rank 0's.
  int of(const StatePart& part, const std::string& tensor) const;

 private:
  std::map<std::pair<std::string, std::string>, int> ranks_;
  int count_ = 1;
};

}  // namespace cairn
