#include "cairn/data/python/probes.h"

#include <algorithm>

#include "cairn/core/random.h"
#include "cairn/device/tensors.h"

namespace cairn {
namespace {

using SamplePair = std::array<SampleRef, 2>;

/// The first pair comes again with other seeds, which shows a cache of augmented samples. Any
/// number of the first pairs is spread over the dataset.
std::vector<SamplePair> pairs_to_probe(int64_t size) {
  constexpr int64_t kSamples = 64;
  constexpr int64_t kStride = 39;  // The golden section of that.
  std::vector<int64_t> indices;
  for (int64_t place = 0; place < kSamples; ++place) {
    const int64_t index = place * kStride % kSamples * (size - 1) / (kSamples - 1);
    if (std::ranges::count(indices, index) == 0) indices.push_back(index);
  }
  std::vector<SamplePair> pairs;
  const auto add = [&](size_t first) {
    SamplePair& pair = pairs.emplace_back();
    for (SampleRef& sample : pair) {
      sample.index = indices[first++ % indices.size()];
      sample.random_key = random_key(0, Purpose::kAugmentation, std::ssize(pairs), sample.index);
    }
  };
  add(0);
  for (size_t first = 0; first < indices.size(); first += 2) add(first);
  return pairs;
}

[[noreturn]] void refuse_inexact(const Workers& workers, const std::string& what,
                                 const char* cause) {
  refuse(workers.name(), " could not resume exactly, because ", what, ". ", cause);
}

constexpr const char* kConstructorCause =
    "It probably shuffles, splits or names its samples by the clock, or by a generator without a "
    "seed, as np.random.default_rng() makes one; give that a seed";

}  // namespace

Probes probe(Workers& workers, const Dataset& data, std::optional<size_t> reversed_count) {
  constexpr int64_t kEnoughBytes = int64_t{32} << 20;
  constexpr size_t kLeastPairs = 3;
  std::vector<SamplePair> pairs = pairs_to_probe(data.size());
  if (reversed_count) {
    pairs.resize(std::min(*reversed_count, pairs.size()));
    std::ranges::reverse(pairs);
  }
  const std::vector<int64_t> no_classes;
  Probes probes;
  int64_t all_bytes = 0;
  for (const SamplePair& pair : pairs) {
    const Draw draw(data, no_classes, workers.draw(pair));
    probes.fingerprints.push_back(draw.fingerprint());
    probes.coarse_fingerprints.push_back(draw.coarse_fingerprint());
    const std::vector<at::Tensor>& tensors = draw.contents().tensors;
    probes.largest.resize(std::max(probes.largest.size(), tensors.size()));
    for (size_t number = 0; number < tensors.size(); ++number) {
      std::vector<int64_t>& largest = probes.largest[number];
      const at::IntArrayRef sizes = tensors[number].sizes().slice(1);
      largest.resize(sizes.size());
      std::ranges::transform(largest, sizes, largest.begin(), std::ranges::max);
    }
    all_bytes += total_bytes(tensors);
    probes.bytes_per_sample = std::max(probes.bytes_per_sample, total_bytes(tensors) / 2);
    if (!reversed_count && all_bytes >= kEnoughBytes && probes.fingerprints.size() >= kLeastPairs) {
      break;
    }
  }
  if (reversed_count) {
    std::ranges::reverse(probes.fingerprints);
    std::ranges::reverse(probes.coarse_fingerprints);
  }
  return probes;
}

Json testimony_of(const Workers& workers, const Probes& probes) {
  return {{"description", workers.description()}, {"fingerprints", probes.fingerprints}};
}

void require_same_tables(const Workers& workers, const Json& testimony) {
  const Json& ours = workers.description();
  const Json& theirs = testimony.at("description");
  if (ours == theirs) return;
  const auto differing = std::ranges::mismatch(ours.at("tables"), theirs.at("tables")).in1;
  refuse_inexact(workers,
                 differing == ours.at("tables").end()
                     ? "two processes have made it differently"
                     : cat("its attribute ", differing->at(0), " differs between two processes"),
                 kConstructorCause);
}

void require_same_samples(Workers& workers, const Dataset& data, const Probes& reversed,
                          const Json& testimony) {
  const std::vector<std::string> theirs = testimony.at("fingerprints");
  if (reversed.fingerprints == theirs) return;
  const auto place = std::ranges::mismatch(reversed.fingerprints, theirs).in2 - theirs.begin();
  const SamplePair pair = pairs_to_probe(data.size()).at(static_cast<size_t>(place));
  const std::string what = cat("sample ", pair[0].index, " or ", pair[1].index,
                               " came out differently when it was loaded again with the same seed");
  const auto in_new_worker = [&] {
    workers.renew();
    return probe(workers, data).fingerprints;
  };
  const std::vector<std::string> forward = in_new_worker();
  if (forward != in_new_worker()) {
    refuse_inexact(
        workers, what,
        "It probably draws on the clock, on the process id, or on a generator that it "
        "makes without a seed, as in np.random.default_rng(); use the global generators, "
        "or one that the dataset keeps as an attribute");
  }
  refuse_inexact(
      workers, what,
      forward == reversed.fingerprints
          ? kConstructorCause
          : "It depends on the samples before it, so the dataset or its collate function "
            "probably keeps state between calls, such as a counter, a cache of augmented "
            "samples, or data that a transform changes in place");
}

}  // namespace cairn
