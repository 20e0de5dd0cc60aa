#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "cairn/data/loader.h"
#include "cairn/memory/trace.h"

namespace cairn {

/// What a run does with memory, for rehearsing.
struct Workload {
  const SampleSource* source = nullptr;
  /// These must leave no trace in the run. `validate` is empty if the run does not validate.
  std::function<void(const Batch&)> train;
  std::function<void(const Batch&)> validate;
  /// The largest validation batch that goes with a micro-batch.
  std::function<int64_t(int64_t)> val_batch_for;
  int64_t prefetch = 1;
  StateBytes state;
  /// What restoring needs on the device.
  int64_t transfer_bytes = 0;
};

/// Predicts a run's memory at any micro-batch, from passes over a few small batches of zeros. The
/// run's state must be built, and its loaders not.
class Forecast {
 public:
  Forecast(Workload workload, Device& device, Ledger& ledger);

  /// Rehearses at rising sizes up to `most`, and never at one that is expected to need more than
  /// `room`. With `until_clear`, it stops as soon as `most` is seen to fit with ease.
  void explore(int64_t most, int64_t room, bool until_clear);

  /// Rehearses at one size. Returns false if that ran out of memory, or the model refuses it.
  bool rehearse(int64_t size);

  /// The smallest micro-batch that was rehearsed. What follows needs there to be one.
  std::optional<int64_t> smallest() const { return smallest_; }

  std::vector<PhaseMemory> phases(int64_t micro_batch) const;
  int64_t peak(int64_t micro_batch) const;

  /// The largest micro-batch up to `most` whose peak is within `room`, or 0.
  int64_t largest_within(int64_t room, int64_t most) const;

 private:
  Workload workload_;
  Device& device_;
  Ledger& ledger_;
  PeakCurve train_;
  PeakCurve validate_;
  std::optional<int64_t> smallest_;
  std::optional<int64_t> too_large_;
  int64_t resident_ = 0;
  int64_t allocator_slack_ = 0;
  int64_t bytes_per_sample_ = 0;
};

}  // namespace cairn
