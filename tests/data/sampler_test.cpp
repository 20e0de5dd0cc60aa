#include "cairn/data/sampler.h"

#include <set>

#include "support/testing.h"

namespace cairn {
namespace {

class OneSample final : public Dataset {
 public:
  int64_t size() const override { return 1; }
  FieldValue read(int64_t /*index*/, const Field& /*field*/) const override { return {}; }
  std::string fingerprint() const override { return "one"; }
};

/// It chooses the epoch's number, wherever it is asked.
class EpochSampler final : public Sampler {
 public:
  int64_t index(int64_t epoch, int64_t /*position*/) const override { return epoch; }
};

}  // namespace

TEST_CASE("a sample is augmented anew in each epoch and for each seed") {
  const OneSample data;
  const auto key = [&data](int64_t seed, int64_t epoch) {
    Config config;
    config.seed = seed;
    return SampleSequence(config, data).at(epoch, 0).random_key;
  };
  REQUIRE(std::set{key(1, 0), key(1, 1), key(2, 0)}.size() == 3);
}

TEST_CASE("a registered sampler's repeats are augmented differently, and its indices are checked") {
  const SamplerFactory factory{.name = "epoch", .make = [](const Config&, const Dataset&) {
                                 return std::make_unique<EpochSampler>();
                               }};
  register_sampler(factory);
  REQUIRE_THROWS_AS(register_sampler(factory), Error);

  const OneSample data;
  Config config;
  config.data.sampler = "epoch";
  const SampleSequence sequence(config, data);
  REQUIRE(sequence.at(0, 0).index == sequence.at(0, 1).index);
  REQUIRE(sequence.at(0, 0).random_key != sequence.at(0, 1).random_key);
  require_refusal([&] { sequence.at(1, 0); }, {"data.sampler", "sample 1", "has 1 sample"});

  config.data.sampler = "shufle";
  require_refusal([&] { find_sampler(config); }, {"data.sampler", "did you mean \"shuffle\""});
}

}  // namespace cairn
