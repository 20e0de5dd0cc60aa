#include "cairn/data/balanced_sampler.h"

#include "cairn/core/log.h"
#include "cairn/core/random.h"
#include "cairn/data/permutation.h"

namespace cairn {
namespace {

class BalancedSampler final : public Sampler {
 public:
  BalancedSampler(const Config& config, const Dataset& data)
      : seed_(config.seed), size_(data.size()), members_(data.classes().size()) {
    for (int64_t index = 0; index < size_; ++index) {
      members_.at(static_cast<size_t>(data.label(index))).push_back(index);
    }
    std::erase_if(members_, [](const auto& members) { return members.empty(); });
  }

  int64_t index(int64_t epoch, int64_t position) const override {
    // The classes take turns through all epochs, and each epoch's turns are then shuffled.
    const int64_t turn = epoch * size_ + Permutation(seed_, epoch, size_).at(position);
    const int64_t label = turn % std::ssize(members_);
    const int64_t drawn = turn / std::ssize(members_);
    const std::vector<int64_t>& members = members_[static_cast<size_t>(label)];
    const auto own_seed = static_cast<int64_t>(random_key(seed_, Purpose::kOrder, -1, label));
    const Permutation order(own_seed, drawn / std::ssize(members), std::ssize(members));
    return members[static_cast<size_t>(order.at(drawn % std::ssize(members)))];
  }

 private:
  int64_t seed_;
  int64_t size_;
  std::vector<std::vector<int64_t>> members_;  ///< Of each class that has any.
};

}  // namespace

std::unique_ptr<Sampler> make_balanced_sampler(const Config& config, const Dataset& data) {
  if (!data.blocks().empty()) {
    log::warn("data.sampler: balanced reads shards in a random order, which is slow; ",
              "train.balance_classes weights the loss and keeps their order");
  }
  return std::make_unique<BalancedSampler>(config, data);
}

}  // namespace cairn
