#include "cairn/checkpoint/savers.h"

#include <algorithm>
#include <numeric>

#include "cairn/checkpoint/blocks.h"
#include "cairn/dist/parameter_table.h"

namespace cairn {

Savers::Savers(const StateList& state, int64_t ranks) {
  std::vector<std::pair<std::string, std::string>> names;
  std::vector<int64_t> sizes;
  for (const StatePart& part : state) {
    for (const auto& [name, owner] : part.state->owners()) ranks_[{part.name, name}] = owner.rank;
    for (const NamedTensor& named : part.state->tensors()) {
      names.emplace_back(part.name, named.name);
      sizes.push_back(total_bytes({named.tensor}));
    }
  }
  if (ranks_.empty()) {
    const int64_t worth = std::reduce(sizes.begin(), sizes.end()) / int64_t{kLeastShareBytes};
    for (size_t i = 0;
         const int rank : deal_to_ranks(sizes, std::clamp<int64_t>(worth, 1, ranks))) {
      ranks_[names[i++]] = rank;
    }
  }
  for (const auto& entry : ranks_) count_ = std::max(count_, entry.second + 1);
}

int Savers::of(const StatePart& part, const std::string& tensor) const {
  const auto found = ranks_.find({part.name, tensor});
  return found == ranks_.end() ? 0 : found->second;
}

}  // namespace cairn
