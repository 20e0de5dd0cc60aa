#include "cairn/memory/forecast.h"

#include <algorithm>

#include "cairn/core/error.h"
#include "cairn/device/tensors.h"

namespace cairn {

Forecast::Forecast(Workload workload, Device& device, Ledger& ledger)
    : workload_(std::move(workload)), device_(device), ledger_(ledger) {}

bool Forecast::rehearse(int64_t size) {
  try {
    const Batch zeros = workload_.source->allocate(device_, size);
    for (const at::Tensor& tensor : zeros) tensor.zero_();
    bytes_per_sample_ = total_bytes(zeros) / size;
    const Batch batch = device_.upload(zeros)->take();
    Trace training = trace_memory(ledger_, [&] { workload_.train(batch); });
    if (workload_.validate) {
      validate_.add(size, trace_memory(ledger_, [&] { workload_.validate(batch); }));
    }

    const MemoryUse after = ledger_.lap();
    // On CUDA, what is reserved but was never in use.
    allocator_slack_ =
        std::max<int64_t>(after.peak_held - after.live - std::ranges::max(training), 0);
    resident_ = after.live - total_bytes(batch);
    train_.add(size, std::move(training));
    smallest_ = std::min(size, smallest_.value_or(size));
  } catch (const c10::OutOfMemoryError&) {
    too_large_ = std::min(size, too_large_.value_or(size));
    device_.release_cache();
    return false;
  } catch (const Error&) {
    if (size > 1) throw;
    return false;  // BatchNorm cannot train on one image of this size.
  }
  device_.release_cache();  // So that the run starts with the allocator as a resumed one finds it.
  return true;
}

void Forecast::explore(int64_t most, int64_t room, bool until_clear) {
  // Larger rehearsals get past what kernels do only for small batches, but they take time.
  const int64_t largest_size = device_.is_cuda() ? 64 : 16;
  const int64_t largest_growth = int64_t{device_.is_cuda() ? 8 : 1} << 30;
  int64_t size = std::min<int64_t>(2, most);
  bool going = rehearse(size);
  while (going) {
    if (until_clear && size > 2 && peak(most) <= room / 2) return;
    const int64_t wanted = std::min({size * size, most, largest_size});
    // One trace says too little to foresee anything: it counts fixed costs for each sample.
    const int64_t next = size == 2 && peak(2) <= room
                             ? wanted
                             : largest_within(std::min(room, peak(2) + largest_growth), wanted);
    if (next <= size) break;
    going = rehearse(next);
    if (!going && size == 2 && next == 4) rehearse(3);
    size = next;
  }
  if (most > 1 && (!smallest_ || peak(2) > room)) rehearse(1);
}

std::vector<PhaseMemory> Forecast::phases(int64_t micro_batch) const {
  const int64_t val_batch = workload_.validate ? workload_.val_batch_for(micro_batch) : 0;
  // A CPU holds the loaders' buffers. A GPU holds the batch in use and the next.
  const bool is_cuda = device_.is_cuda();
  const int64_t buffers =
      is_cuda ? 0 : (workload_.prefetch + 1) * bytes_per_sample_ * (micro_batch + val_batch);
  const int64_t uploads = is_cuda ? 2 * bytes_per_sample_ : 0;
  const int64_t base = resident_ + allocator_slack_ + buffers;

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
  std::erase_if(
      all, [&](const PhaseMemory& one) { return one.phase == Phase::kValidate && val_batch == 0; });
  return all;
}

int64_t Forecast::peak(int64_t micro_batch) const {
  return std::ranges::max(phases(micro_batch), {}, &PhaseMemory::peak).peak;
}

int64_t Forecast::largest_within(int64_t room, int64_t most) const {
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
