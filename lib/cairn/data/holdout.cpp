#include "cairn/data/holdout.h"

#include <algorithm>
#include <cmath>

#include "cairn/core/hash.h"
#include "cairn/core/random.h"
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

/// Each class gives its share, rounded, but keeps at least one image for training.
std::vector<bool> held_out_by_position(const Dataset& whole, double share, uint64_t key,
                                       Labels labels) {
  const bool has_one_class =
      labels != Labels::kClasses && whole.find_field(Field::Kind::kClass) != nullptr;
  std::vector<std::vector<int64_t>> by_class(std::max<size_t>(whole.classes().size(), 1));
  for (int64_t i = 0; i < whole.size(); ++i) {
    by_class.at(has_one_class ? static_cast<size_t>(whole.label(i)) : 0).push_back(i);
  }
  std::vector<bool> is_held(static_cast<size_t>(whole.size()));
  for (std::vector<int64_t>& all : by_class) {
    std::ranges::sort(
        all, {}, [key](int64_t index) { return random_bits(key, static_cast<uint64_t>(index)); });
    const int64_t count = std::min<int64_t>(std::llround(share * static_cast<double>(all.size())),
                                            std::ssize(all) - 1);
    for (int64_t i = 0; i < count; ++i) {
      is_held[static_cast<size_t>(all[static_cast<size_t>(i)])] = true;
    }
  }
  return is_held;
}

/// Each sample draws a number from its own key, and is held out if that is low enough. The lowest
/// always is, and the highest never.
std::vector<bool> held_out_by_name(const Dataset& whole, double share, uint64_t key) {
  std::vector<double> draws(static_cast<size_t>(whole.size()));
  for (int64_t index = 0; double& draw : draws) {
    draw = Random(random_bits(key, whole.split_key(index++))).uniform();
  }
  const auto [lowest, highest] = std::ranges::minmax(draws);
  std::vector<bool> is_held;
  is_held.reserve(draws.size());
  for (const double draw : draws) {
    is_held.push_back(draw < highest && (draw < share || draw == lowest));
  }
  return is_held;
}

}  // namespace

Holdout hold_out(const std::shared_ptr<const Dataset>& whole, const Config& config, Labels labels) {
  std::vector<int64_t> train;
  std::vector<int64_t> val;
  const uint64_t key = random_key(config.data.split_seed, Purpose::kSplit);
  const double share = config.data.val_split.value();
  const std::vector<bool> held = config.data.split_by == "position"
                                     ? held_out_by_position(*whole, share, key, labels)
                                     : held_out_by_name(*whole, share, key);
  for (int64_t index = 0; const bool is_held : held) {
    (is_held ? val : train).push_back(index++);
  }
  if (val.empty()) {
    config.refuse_key("data.val_split",
                      "leaves no image for validation; raise it, or change data.split_by");
  }
  const std::string fingerprint = whole->fingerprint();
  return {.train = std::make_unique<Subset>(whole, fingerprint, std::move(train)),
          .val = std::make_unique<Subset>(whole, fingerprint, std::move(val))};
}

}  // namespace cairn
