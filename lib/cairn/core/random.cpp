#include "cairn/core/random.h"

namespace cairn {

uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

uint64_t random_key(int64_t seed, Purpose purpose, int64_t first, int64_t second) {
  uint64_t key = random_bits(static_cast<uint64_t>(seed), static_cast<uint64_t>(purpose));
  key = random_bits(key, static_cast<uint64_t>(first));
  return random_bits(key, static_cast<uint64_t>(second));
}

double Random::uniform(double low, double high) {
  const double unit = static_cast<double>(random_bits(key_, counter_++) >> 11U) * 0x1p-53;
  return low + unit * (high - low);
}

int Random::below(int count) {
  return static_cast<int>(random_bits(key_, counter_++) % static_cast<uint64_t>(count));
}

}  // namespace cairn
