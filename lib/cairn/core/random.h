#pragma once

#include <cstdint>

namespace cairn {

/// What random numbers are drawn for. The values are part of a run's identity: never renumber them.
enum class Purpose : uint8_t {
  kInitialWeights = 1,
  kOrder = 2,
  kAugmentation = 3,
  kDropout = 4,
  kMixing = 5,
  kSplit = 6,
  kStandIn = 7
};

/// Names one stream of random numbers. Nothing but the arguments affects it.
uint64_t random_key(int64_t seed, Purpose purpose, int64_t first = 0, int64_t second = 0);

/// Number `counter` of the stream `key` (SplitMix64).
uint64_t random_bits(uint64_t key, uint64_t counter);

/// Reads a stream from its start. The standard library's distributions are not used, because their
/// results differ between implementations.
class Random {
 public:
  explicit Random(uint64_t key) : key_(key) {}

  uint64_t bits() { return random_bits(key_, counter_++); }

  /// In [low, high).
  double uniform(double low = 0, double high = 1);

  bool chance(double probability) { return uniform() < probability; }

  /// With mean 0 and deviation 1.
  double normal();

  /// From the beta distribution with both parameters `alpha`, which is positive.
  double beta(double alpha);

  /// In [0, count), for a positive count.
  int below(int count);

 private:
  double log_gamma_draw(double shape);

  uint64_t key_;
  uint64_t counter_ = 0;
};

}  // namespace cairn
