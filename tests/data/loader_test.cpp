#include "cairn/data/loader.h"

#include <chrono>

#include "cairn/core/random.h"
#include "support/testing.h"

namespace cairn {
namespace {

/// A sample is its index. Loading takes an uneven time, and fails from `first_bad` on.
class SlowNumbers final : public SampleSource {
 public:
  explicit SlowNumbers(int64_t first_bad) : first_bad_(first_bad) {}

  Batch allocate(Device& device, int64_t capacity) const override {
    return {device.staging_buffer({capacity}, at::kLong)};
  }

  void load(std::span<const SampleRef> samples, Device& /*device*/, Batch& batch,
            int64_t row) const override {
    for (const SampleRef& sample : samples) load_one(sample, batch, row++);
  }

 private:
  void load_one(const SampleRef& sample, const Batch& batch, int64_t row) const {
    std::this_thread::sleep_for(
        std::chrono::microseconds(random_bits(1, static_cast<uint64_t>(sample.index)) % 200));
    if (sample.index >= first_bad_) refuse("bad sample ", sample.index, ".");
    batch[0].data_ptr<int64_t>()[row] = sample.index;
  }

  int64_t first_bad_;
};

/// Batch n counts up from 100 n, and has from 1 to 20 samples.
std::vector<SampleRef> counting_plan(int64_t number) {
  std::vector<SampleRef> samples(static_cast<size_t>(20 - number * 7 % 20));
  int64_t index = 100 * number;
  for (SampleRef& sample : samples) sample.index = index++;
  return samples;
}

void require_batch(Loader& loader, int64_t number) {
  const at::Tensor batch = loader.next()[0];
  loader.upload_ahead();  // It must not disturb the batch in use.
  REQUIRE(batch.size(0) == std::ssize(counting_plan(number)));
  for (int64_t row = 0; row < batch.size(0); ++row) {
    REQUIRE(batch[row].item<int64_t>() == 100 * number + row);
  }
}

}  // namespace

TEST_CASE("batches come whole and in order with any number of threads, also after a restart") {
  const auto device = make_cpu_device();
  for (const int64_t workers : {0, 1, 5}) {
    Loader loader(std::make_unique<SlowNumbers>(1'000'000), *device,
                  {.capacity = 20, .workers = workers, .prefetch = 1 + workers});
    loader.start(1000, [](int64_t number) { return counting_plan(number + 500); });
    require_batch(loader, 500);
    loader.start(30, counting_plan);
    for (int64_t number = 0; number < 30; ++number) require_batch(loader, number);
    REQUIRE_THROWS(loader.next());
  }
}

TEST_CASE("the first bad sample is reported when its batch is due, and no sooner") {
  const auto device = make_cpu_device();
  Loader loader(std::make_unique<SlowNumbers>(305), *device,
                {.capacity = 20, .workers = 4, .prefetch = 4});
  loader.start(10, counting_plan);
  for (int64_t number = 0; number < 3; ++number) require_batch(loader, number);
  require_refusal([&] { loader.next(); }, {"bad sample 305."});
}

}  // namespace cairn
