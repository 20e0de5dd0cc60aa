#include "cairn/memory/estimator.h"

#include <algorithm>

#include "cairn/core/error.h"
#include "cairn/device/tensors.h"
#include "cairn/dist/batch_plan.h"

namespace cairn {

MemoryEstimator::MemoryEstimator(Workload workload, Device& device, MemoryTracker& tracker)
    : workload_(std::move(workload)), device_(device), tracker_(tracker) {}

bool MemoryEstimator::attempt(int64_t size, const std::function<void()>& passes) {
  bool fits = true;
  try {
    passes();
  } catch (const c10::OutOfMemoryError&) {
    too_large_ = std::min(size, too_large_.value_or(size));
    fits = false;
  }
  workload_.drop_graphs();
  device_.release_cache();  // So that the run starts with the allocator as a resumed one finds it.
  return fits;
}

int64_t MemoryEstimator::smaller_beside(int64_t micro_batch) const {
  const BatchPlan plan(workload_.global_batch, micro_batch);
  return plan.largest() == micro_batch ? plan.at(plan.count() - 1).size : micro_batch;
}

bool MemoryEstimator::needs_other_kernels(int64_t micro_batch) const {
  // If the smallest size needs them too, there is no avoiding them.
  if (!smallest_ || device_.has_fallen_back(*smallest_)) return false;
  return device_.has_fallen_back(micro_batch) ||
         device_.has_fallen_back(smaller_beside(micro_batch));
}

bool MemoryEstimator::dry_run(int64_t size) {
  Trace training;
  Trace validation;
  int64_t resident = 0;
  int64_t peak_held = 0;
  const auto passes = [&] {
    const Batch host = workload_.source->for_dry_run(device_, size);
    bytes_per_sample_ = total_bytes(host) / size;
    const Batch batch = device_.upload(host)->take();
    const Batch val_batch =
        workload_.val_source == nullptr
            ? batch
            : device_.upload(workload_.val_source->for_dry_run(device_, size))->take();
    bytes_per_val_sample_ = total_bytes(val_batch) / size;
    if (workload_.autotunes) {
      workload_.train(batch);
      if (workload_.validate) workload_.validate(val_batch);
      device_.release_cache();
    }
    training = trace_memory(tracker_, [&] { workload_.train(batch); });
    if (workload_.validate) {
      validation = trace_memory(tracker_, [&] { workload_.validate(val_batch); });
    }
    const MemoryUse after = tracker_.lap();
    resident = after.live - total_bytes(batch) -
               (workload_.val_source == nullptr ? 0 : total_bytes(val_batch));
    peak_held = after.peak_held - after.live;
  };
  try {
    if (!attempt(size, passes)) return false;
  } catch (const Error&) {
    if (size > 1) throw;
    return false;  // BatchNorm cannot train on one image of this size.
  }
  // On a GPU, what is reserved but was never in use.
  allocator_slack_[size] = std::max<int64_t>(peak_held - std::ranges::max(training), 0);
  resident_ = resident;
  train_.add(size, std::move(training));
  if (workload_.validate) validate_.add(size, std::move(validation));
  smallest_ = std::min(size, smallest_.value_or(size));
  return true;
}

MemoryEstimator::Peaks MemoryEstimator::run_as_planned(int64_t micro_batch) {
  const int64_t val_batch = workload_.validate ? workload_.val_batch_for(micro_batch) : 0;
  Batch host = workload_.source->for_dry_run(device_, std::max(micro_batch, val_batch));
  const auto upload = [&](int64_t size) {
    Batch rows;
    for (const at::Tensor& tensor : host) rows.push_back(tensor.narrow(0, 0, size));
    return device_.upload(rows)->take();
  };
  const int64_t smaller = smaller_beside(micro_batch);

  device_.release_cache();
  tracker_.lap();
  for (const int64_t size : {micro_batch, smaller}) workload_.record_graph(size);
  Batch next = upload(micro_batch);
  for (const int64_t following : {smaller, micro_batch, micro_batch}) {
    const Batch batch = std::move(next);
    workload_.train(batch);
    next = upload(following);
  }
  Peaks peaks{.train = tracker_.lap().peak_held};
  if (val_batch == 0) return peaks;

  workload_.drop_graphs();
  if (workload_.val_source != nullptr) host = workload_.val_source->for_dry_run(device_, val_batch);
  tracker_.lap();
  const MemoryUse before = tracker_.lap();
  const Batch batch = upload(val_batch);
  workload_.validate(batch);
  upload(val_batch);
  const MemoryUse after = tracker_.lap();
  peaks.validate = std::max(after.peak_live, before.live + after.peak_held - before.held);
  return peaks;
}

bool MemoryEstimator::confirm(int64_t micro_batch) {
  if (!device_.has_own_memory() || is_confirmed(micro_batch)) return true;
  if (!train_.has(micro_batch) && !dry_run(micro_batch)) return false;
  Peaks peaks;
  const auto passes = [&] {
    if (workload_.autotunes) run_as_planned(micro_batch);
    peaks = run_as_planned(micro_batch);
  };
  if (!attempt(micro_batch, passes)) return false;
  confirmed_[micro_batch] = peaks;
  return true;
}

int64_t MemoryEstimator::largest_confirmed(int64_t room, int64_t most) {
  int64_t guess = largest_within(room, most);
  if (!device_.has_own_memory() || !smallest_ || *smallest_ > most) return guess;
  const int64_t smallest = *smallest_;
  const int64_t global_batch = workload_.global_batch;
  int64_t fits = 0;
  int64_t fails = most + 1;
  // Each try takes a few steps, so the search ends within a sixteenth of the answer.
  for (guess = std::max(guess, smallest); guess < fails && fails - fits > fits / 16;) {
    const BatchPlan cut(global_batch, guess);
    const int64_t size = cut.largest();
    if (size < smallest || !confirm(size) || peak(size) > room || needs_other_kernels(size)) {
      fails = size;
    } else {
      fits = size;
    }
    if (fits == 0) {
      if (fails <= smallest) break;
      guess = std::max(largest_within(room, fails - divide_up(fails, 16)), smallest);
    } else {
      // At least the next size into which the global batch can be cut.
      const int64_t count = BatchPlan(global_batch, fits).count();
      if (count == 1) break;
      guess = std::max(divide_up(global_batch, count - 1),
                       fits + std::min(fits / 4, (fails - fits) / 2));
    }
  }
  return fits;
}

void MemoryEstimator::explore(int64_t most, int64_t room, bool until_clear) {
  // Larger dry runs get past what kernels do only for small batches, but they take time.
  const int64_t largest_size = device_.has_own_memory() ? 64 : 16;
  const int64_t largest_growth = int64_t{device_.has_own_memory() ? 8 : 1} << 30;
  int64_t size = std::min<int64_t>(2, most);
  bool going = dry_run(size);
  while (going) {
    if (until_clear && size > 2 && peak(most) <= room / 2) return;
    const int64_t wanted = std::min({size * size, most, largest_size});
    // One trace says too little to foresee anything: it counts fixed costs for each sample.
    const int64_t next = size == 2 && peak(2) <= room
                             ? wanted
                             : largest_within(std::min(room, peak(2) + largest_growth), wanted);
    if (next <= size) break;
    going = dry_run(next);
    if (!going && size == 2 && next == 4) dry_run(3);
    size = next;
  }
  if (most > 1 && (!smallest_ || peak(2) > room)) dry_run(1);
}

std::vector<PhaseMemory> MemoryEstimator::phases(int64_t micro_batch) const {
  const int64_t val_batch = workload_.validate ? workload_.val_batch_for(micro_batch) : 0;
  // A CPU holds the loaders' buffers. A GPU holds the batch in use and the next.
  const bool is_gpu = device_.has_own_memory();
  const int64_t buffers = is_gpu ? 0
                                 : (workload_.prefetch + 1) * (bytes_per_sample_ * micro_batch +
                                                               bytes_per_val_sample_ * val_batch);
  const int64_t uploads = is_gpu ? 2 * std::max(bytes_per_sample_, bytes_per_val_sample_) : 0;
  auto slack = allocator_slack_.upper_bound(micro_batch);
  if (slack != allocator_slack_.begin()) --slack;
  const int64_t base = resident_ + slack->second + buffers;

  const auto row = [&](Phase phase, int64_t activations, int64_t other) -> PhaseMemory {
    return {.phase = phase,
            .peak = base + activations + other,
            .state = workload_.state,
            .activations = activations};
  };
  std::vector<PhaseMemory> all{row(Phase::kBuild, 0, 0),
                               row(Phase::kRestore, 0, workload_.transfer_bytes),
                               row(Phase::kTrain, train_.at(micro_batch), uploads * micro_batch),
                               // The next training batch is already on the GPU by then.
                               row(Phase::kValidate, validate_.at(val_batch),
                                   uploads * val_batch + uploads / 2 * micro_batch),
                               row(Phase::kSave, 0, 0)};
  if (const auto found = confirmed_.find(micro_batch); found != confirmed_.end()) {
    for (PhaseMemory& one : all) one.peak = resident_;
    all[static_cast<size_t>(Phase::kTrain)].peak = found->second.train;
    all[static_cast<size_t>(Phase::kValidate)].peak = found->second.validate;
  }
  std::erase_if(
      all, [&](const PhaseMemory& one) { return one.phase == Phase::kValidate && val_batch == 0; });
  return all;
}

int64_t MemoryEstimator::peak(int64_t micro_batch) const {
  return std::ranges::max(phases(micro_batch), {}, &PhaseMemory::peak).peak;
}

int64_t MemoryEstimator::largest_within(int64_t room, int64_t most) const {
  if (!smallest_ || *smallest_ > most || peak(*smallest_) > room) return 0;
  int64_t fits = *smallest_;
  int64_t fails = std::min(most + 1, too_large_.value_or(most + 1));
  while (fails - fits > 1) {
    const int64_t middle = fits + (fails - fits) / 2;
    (peak(middle) <= room ? fits : fails) = middle;
  }
  return fits;
}

}  // namespace cairn
