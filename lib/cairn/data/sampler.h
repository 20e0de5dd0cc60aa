#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "cairn/data/dataset.h"

namespace cairn {

/// A sample to load, and the key of the random numbers that augment it.
struct SampleRef {
  int64_t index = 0;
  uint64_t random_key = 0;
  int64_t epoch = 0;
  int64_t piece = 0;  ///< In validation, if the task cuts the sample into several.
};

/// Decides which training sample comes at each position of each epoch.
///
/// An epoch has as many positions as the dataset has samples. Cairn cuts the positions into batches
/// and shares those among the ranks, so a sampler knows nothing of either. Every rank has its own
/// instance, and asks only for the positions that it loads.
///
/// Nothing of a sampler is saved. A resume is exact because each answer follows from the config,
/// the dataset and the arguments alone. Draw random numbers from
/// `Random(random_key(config.seed, Purpose::kOrder, epoch, position))`.
class Sampler {
 public:
  virtual ~Sampler() = default;

  /// Returns the index of a sample in the dataset. Both arguments count from 0. A sample may come
  /// several times in an epoch, or never. Calls come in any order, but from one thread at a time.
  virtual int64_t index(int64_t epoch, int64_t position) const = 0;

  /// Whether no sample comes twice in an epoch. A sample's augmentation then follows from its index
  /// and the epoch. Otherwise it follows from its position, so that repeats differ.
  virtual bool is_permutation() const { return false; }

  /// Cairn calls this each time that it has asked for all samples of a micro-batch. By then, all
  /// but the last `data.prefetch` micro-batches before that one have been loaded.
  virtual void end_micro_batch() {}
};

struct SamplerFactory {
  /// The value of `data.sampler` that chooses it.
  std::string name;
  /// Returns a new sampler, which Cairn owns. The config and the training data outlive it.
  std::function<std::unique_ptr<Sampler>(const Config& config, const Dataset& data)> make;
};

/// Makes it a choice for `data.sampler`. It throws `Error` if the name is taken. Call it before any
/// command runs; it is not thread-safe.
void register_sampler(SamplerFactory factory);

/// Returns the factory that `data.sampler` names, or refuses that key.
const SamplerFactory& find_sampler(const Config& config);

/// The samples that a run trains on, in the order of its `data.sampler`.
class SampleSequence {
 public:
  /// The arguments must outlive it.
  SampleSequence(const Config& config, const Dataset& data);

  /// Refuses an answer of the sampler's that is not an index into the dataset.
  SampleRef at(int64_t epoch, int64_t position) const;

  /// Returns the samples of a micro-batch that is about to be loaded. Positions past the end of the
  /// epoch are those of later epochs.
  std::vector<SampleRef> take(int64_t epoch, int64_t position, int64_t count);

 private:
  const Config& config_;
  int64_t size_;
  std::unique_ptr<Sampler> sampler_;
};

}  // namespace cairn
