#include "cairn/data/sampler.h"

#include <algorithm>
#include <deque>

#include "cairn/core/random.h"
#include "cairn/data/balanced_sampler.h"
#include "cairn/data/block_shuffle.h"
#include "cairn/data/permutation.h"

namespace cairn {
namespace {

class ShuffleSampler final : public Sampler {
 public:
  ShuffleSampler(const Config& config, const Dataset& data)
      : seed_(config.seed), size_(data.size()) {}

  int64_t index(int64_t epoch, int64_t position) const override {
    return Permutation(seed_, epoch, size_).at(position);
  }
  bool is_permutation() const override { return true; }

 private:
  int64_t seed_;
  int64_t size_;
};

std::deque<SamplerFactory>& sampler_factories() {
  static std::deque<SamplerFactory> all{
      {.name = "shuffle",
       .make = [](const Config& config, const Dataset& data) -> std::unique_ptr<Sampler> {
         if (!data.blocks().empty()) return make_block_shuffle(config, data);
         return std::make_unique<ShuffleSampler>(config, data);
       }},
      {.name = "balanced", .make = make_balanced_sampler}};
  return all;
}

}  // namespace

void register_sampler(SamplerFactory factory) {
  if (std::ranges::count(sampler_factories(), factory.name, &SamplerFactory::name) > 0) {
    fail("there already is a sampler named ", in_quotes(factory.name));
  }
  sampler_factories().push_back(std::move(factory));
}

const SamplerFactory& find_sampler(const Config& config) {
  return find_named(sampler_factories(), config.data.sampler, config, "data.sampler");
}

SampleSequence::SampleSequence(const Config& config, const Dataset& data)
    : config_(config), size_(data.size()), sampler_(find_sampler(config).make(config, data)) {}

SampleRef SampleSequence::at(int64_t epoch, int64_t position) const {
  const int64_t index = sampler_->index(epoch, position / config_.augment.repeats);
  if (index < 0 || index >= size_) {
    config_.refuse_key("data.sampler", "(", config_.data.sampler, ") chose sample ", index,
                       ", but the training data has ", counted(size_, "sample"));
  }
  const bool comes_once = sampler_->is_permutation() && config_.augment.repeats == 1;
  return {.index = index,
          .random_key = random_key(config_.seed, Purpose::kAugmentation, epoch,
                                   comes_once ? index : position),
          .epoch = epoch};
}

std::vector<SampleRef> SampleSequence::take(int64_t epoch, int64_t position, int64_t count) {
  std::vector<SampleRef> samples(static_cast<size_t>(count));
  for (SampleRef& sample : samples) {
    sample = at(epoch + position / size_, position % size_);
    ++position;
  }
  sampler_->end_micro_batch();
  return samples;
}

}  // namespace cairn
