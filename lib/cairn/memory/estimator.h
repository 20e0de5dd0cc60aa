#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "cairn/data/loader.h"
#include "cairn/memory/trace.h"

namespace cairn {

/// What a run does with memory, for dry runs.
struct Workload {
  const SampleSource* source = nullptr;
  const SampleSource* val_source = nullptr;  ///< Only if its batches have other shapes.
  /// These must leave no trace in the run. `validate` is empty if the run does not validate.
  std::function<void(const Batch&)> train;
  std::function<void(const Batch&)> validate;
  /// Where passes are replayed from graphs, these record one for a size, and drop them all.
  std::function<void(int64_t)> record_graph;
  std::function<void()> drop_graphs;
  int64_t global_batch = 1;
  /// Whether kernels are timed at each new shape, with workspaces that are not needed again.
  bool autotunes = false;
  /// The largest validation batch that goes with a micro-batch.
  std::function<int64_t(int64_t)> val_batch_for;
  int64_t prefetch = 1;
  StateBytes state;
  /// What restoring needs on the device.
  int64_t transfer_bytes = 0;
};

/// Predicts a run's memory at any micro-batch, from passes over a few small batches. The
/// run's state must be built, and its loaders not.
///
/// On a GPU that is only an estimate: workspaces are chosen for each shape, and the allocator
/// fragments. So the size that is to run is confirmed by running it.
class MemoryEstimator {
 public:
  MemoryEstimator(Workload workload, Device& device, MemoryTracker& tracker);

  /// Makes dry runs at rising sizes up to `most`, and never at one that is expected to need more
  /// than `room`. With `until_clear`, it stops as soon as `most` is seen to fit with ease.
  void explore(int64_t most, int64_t room, bool until_clear);

  /// Makes dry runs at one size. Returns false if that ran out of memory, or the model refuses it.
  bool dry_run(int64_t size);

  /// The smallest micro-batch that had a dry run. What follows needs there to be one.
  std::optional<int64_t> smallest() const { return smallest_; }

  std::vector<PhaseMemory> phases(int64_t micro_batch) const;
  int64_t peak(int64_t micro_batch) const;

  /// The largest micro-batch up to `most` whose peak is within `room`, or 0.
  int64_t largest_within(int64_t room, int64_t most) const;
  /// Lets `largest_within` exceed the sizes that have run out of memory on this device.
  void forget_failures() { too_large_.reset(); }

  /// On a GPU, runs steps and a validation with that micro-batch as the run will, and from then on
  /// answers for it with what they took. Returns false if they ran out of memory. On the CPU, where
  /// the prediction holds, it only returns true.
  bool confirm(int64_t micro_batch);
  bool is_confirmed(int64_t micro_batch) const { return confirmed_.contains(micro_batch); }

  /// Like `largest_within`. On a GPU it is a size into which the global batch can be cut, which was
  /// confirmed, and which needed no kernels that were taken for want of memory.
  int64_t largest_confirmed(int64_t room, int64_t most);

 private:
  struct Peaks {
    int64_t train = 0;
    int64_t validate = 0;
  };

  /// Runs `passes` at that size, and returns whether they fitted.
  bool attempt(int64_t size, const std::function<void()>& passes);
  /// The other size of micro-batch, where that one does not divide the global batch evenly.
  int64_t smaller_beside(int64_t micro_batch) const;
  bool needs_other_kernels(int64_t micro_batch) const;
  Peaks run_as_planned(int64_t micro_batch);

  Workload workload_;
  Device& device_;
  MemoryTracker& tracker_;
  PeakCurve train_;
  PeakCurve validate_;
  std::map<int64_t, Peaks> confirmed_;
  std::optional<int64_t> smallest_;
  std::optional<int64_t> too_large_;
  int64_t resident_ = 0;
  std::map<int64_t, int64_t> allocator_slack_;  ///< By the sizes that had a dry run.
  int64_t bytes_per_sample_ = 0;
  int64_t bytes_per_val_sample_ = 0;
};

}  // namespace cairn
