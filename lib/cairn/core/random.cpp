#include "cairn/core/random.h"

#include <cmath>
#include <numbers>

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
  const double unit = static_cast<double>(bits() >> 11U) * 0x1p-53;
  return low + unit * (high - low);
}

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(uniform(0, 2 * std::numbers::pi));  // Box and Muller.
}

/// Marsaglia and Tsang's method. The logarithm, because a small shape gives values that underflow.
double Random::log_gamma_draw(double shape) {
  if (shape < 1) {
    const double boost = std::log(1 - uniform()) / shape;
    return log_gamma_draw(shape + 1) + boost;
  }
  const double d = shape - 1.0 / 3;
  while (true) {
    const double x = normal();
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(1 - uniform()) < x * x / 2 + d - d * v + d * std::log(v)) {
      return std::log(d * v);
    }
  }
}

double Random::beta(double alpha) {
  const double first = log_gamma_draw(alpha);
  return 1 / (1 + std::exp(log_gamma_draw(alpha) - first));
}

int Random::below(int count) {
  return static_cast<int>(bits() % static_cast<uint64_t>(count));
}

}  // namespace cairn
