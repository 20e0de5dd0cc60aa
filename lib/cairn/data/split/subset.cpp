#include "cairn/data/split/subset.h"

#include <algorithm>

#include "cairn/core/hash.h"
#include "cairn/data/mapped_dataset.h"

namespace cairn {
namespace {

class Subset final : public WrappedDataset {
 public:
  /// The members are in rising order.
  Subset(std::shared_ptr<const Dataset> whole, std::string whole_fingerprint,
         std::vector<int64_t> members)
      : WrappedDataset(std::move(whole)),
        whole_fingerprint_(std::move(whole_fingerprint)),
        members_(std::move(members)) {}

  int64_t size() const override { return std::ssize(members_); }

  std::vector<SampleBlock> blocks() const override {
    std::vector<SampleBlock> kept;
    for (SampleBlock block : inner().blocks()) {
      block.first = std::ranges::lower_bound(members_, block.first) - members_.begin();
      if (!kept.empty() && kept.back().first == block.first) kept.pop_back();  // It has no member.
      if (block.first < size()) kept.push_back(block);
    }
    return kept;
  }

  std::string fingerprint() const override {
    Hasher hasher;
    hasher.add(whole_fingerprint_);
    for (const int64_t index : members_) hasher.add_number(index);
    return hasher.hex();
  }

 protected:
  SamplePlace locate(int64_t index) const override {
    return {.data = &inner(), .index = members_.at(static_cast<size_t>(index))};
  }

 private:
  std::string whole_fingerprint_;
  std::vector<int64_t> members_;
};

}  // namespace

std::unique_ptr<Dataset> make_subset(std::shared_ptr<const Dataset> whole,
                                     std::string whole_fingerprint, std::vector<int64_t> members) {
  return std::make_unique<Subset>(std::move(whole), std::move(whole_fingerprint),
                                  std::move(members));
}

}  // namespace cairn
