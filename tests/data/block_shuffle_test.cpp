#include "cairn/data/block_shuffle.h"

#include <algorithm>
#include <deque>
#include <set>

#include "cairn/core/random.h"
#include "cairn/dist/batch_plan.h"
#include "support/testing.h"

namespace cairn {
namespace {

/// Blocks of random lengths, which keeps track of those that it is told to hold.
class BlockedData final : public Dataset {
 public:
  BlockedData(Random& random, int count) {
    for (int i = 0; i < count; ++i) {
      const int64_t samples = 1 + random.below(40);
      blocks_.push_back({.first = size_, .bytes = 100 * samples});
      size_ += samples;
    }
  }

  int64_t size() const override { return size_; }
  FieldValue read(int64_t /*index*/, const Field& /*field*/) const override { return {}; }
  std::string fingerprint() const override { return ""; }
  std::vector<SampleBlock> blocks() const override { return blocks_; }

  void keep_blocks(const std::vector<WantedBlock>& wanted) const override {
    std::set<size_t> now;
    for (const WantedBlock& block : wanted) now.insert(block_of(block.sample));
    int64_t bytes = 0;
    for (const size_t block : now) {
      bytes += blocks_[block].bytes;
      reads += held_.contains(block) ? 0 : 1;
    }
    most_bytes = std::max(most_bytes, bytes);
    held_ = now;
  }

  bool holds(int64_t index) const { return held_.contains(block_of(index)); }

  mutable int64_t reads = 0;
  mutable int64_t most_bytes = 0;

 private:
  size_t block_of(int64_t index) const {
    return static_cast<size_t>(std::ranges::upper_bound(blocks_, index, {}, &SampleBlock::first) -
                               blocks_.begin() - 1);
  }

  std::vector<SampleBlock> blocks_;
  int64_t size_ = 0;
  mutable std::set<size_t> held_;
};

TEST_CASE("a shuffle by blocks has each sample once an epoch, in a new order") {
  Random random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const BlockedData data(random, 3 + random.below(600));
    Config config;
    config.train.global_batch = 1 + random.below(100);
    config.data.shuffle_window = 1024 + random.below(400'000);
    const SampleSequence sequence(config, data);
    std::array<std::vector<int64_t>, 2> epochs;
    for (int64_t position = 0; position < data.size(); ++position) {
      epochs[0].push_back(sequence.at(0, position).index);
      epochs[1].push_back(sequence.at(1, position).index);
    }
    CHECK(epochs[0] != epochs[1]);
    for (const std::vector<int64_t>& epoch : epochs) {
      CHECK(std::ssize(std::set(epoch.begin(), epoch.end())) == data.size());
    }
  }
}

/// Goes through all epochs as a rank's loader does.
bool holds_all_that_is_loaded(const Config& config, const BlockedData& data,
                              const std::vector<MicroBatch>& shard) {
  SampleSequence sequence(config, data);
  std::deque<std::vector<SampleRef>> loading;
  const auto is_held = [&data](const SampleRef& sample) { return data.holds(sample.index); };
  const int64_t batch = config.train.global_batch;
  const int64_t steps = data.size() / batch;
  for (int64_t step = 0; step < config.train.epochs * steps; ++step) {
    for (const MicroBatch& micro : shard) {
      loading.push_back(
          sequence.take(step / steps, step % steps * batch + micro.first, micro.size));
      if (std::ssize(loading) > config.data.prefetch + 1) loading.pop_front();
      for (const auto& samples : loading) {
        if (!std::ranges::all_of(samples, is_held)) return false;
      }
    }
  }
  return true;
}

TEST_CASE("the ranks read each block about once, hold what they load, and stay within the plan") {
  constexpr int kBlocks = 4000;
  for (const auto& [ranks, micro_batch] : {std::pair{1, 64}, {1, 4}, {4, 16}, {2, 16}}) {
    Config config;
    config.train.epochs = 2;
    config.train.global_batch = 64;
    config.train.micro_batch = micro_batch;
    int64_t reads = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      Random random(2);
      const BlockedData data(random, kBlocks);
      CHECK(holds_all_that_is_loaded(config, data, BatchPlan(64, micro_batch).shard(rank, ranks)));
      CHECK(data.most_bytes <= ShuffleShape(config, data).kept_bytes);
      CHECK(data.most_bytes < 100 * data.size() / 6);
      reads += data.reads;
    }
    CHECK(reads <= config.train.epochs * (kBlocks + 4));
  }
}

TEST_CASE("the order of blocks stays what runs under way have") {
  Random random(3);
  const BlockedData data(random, 1000);
  const Config config;
  const SampleSequence sequence(config, data);
  std::vector<int64_t> found;
  for (const int64_t position : {0, 1, 127, 9000, 19'000}) {
    found.push_back(sequence.at(1, position).index);
  }
  CHECK(found == std::vector<int64_t>{2782, 3507, 9005, 9798, 14'991});
}

}  // namespace
}  // namespace cairn
