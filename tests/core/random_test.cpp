#include "cairn/core/random.h"

#include <set>

#include "cairn/core/hash.h"
#include "support/testing.h"

namespace cairn {

TEST_CASE("random bits are SplitMix64's") {
  REQUIRE(random_bits(0, 0) == 0xe220a8397b1dcdafU);
  REQUIRE(random_bits(0, 1) == 0x6e789e6aa1b965f4U);
}

TEST_CASE("every seed, purpose and pair of counters has its own stream") {
  std::set<uint64_t> keys;
  for (int64_t seed = 0; seed < 10; ++seed) {
    for (const Purpose purpose : {Purpose::kOrder, Purpose::kAugmentation, Purpose::kDropout}) {
      for (int64_t pair = 0; pair < 400; ++pair) {
        keys.insert(random_key(seed, purpose, pair / 20, pair % 20));
      }
    }
  }
  REQUIRE(keys.size() == 12000);
}

TEST_CASE("the hash is XXH3, however the input is cut") {
  REQUIRE(hash_hex("") == "2d06800538d394c2");
  Hasher hasher;
  hasher.add("ab");
  hasher.add("c");
  REQUIRE(hasher.hex() == "78af5f94892f3950");
}

}  // namespace cairn
