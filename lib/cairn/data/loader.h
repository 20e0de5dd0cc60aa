#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "cairn/config/config.h"
#include "cairn/data/batch.h"
#include "cairn/data/sampler.h"
#include "cairn/device/device.h"

namespace cairn {

/// Turns samples into rows of a batch.
class SampleSource {
 public:
  virtual ~SampleSource() = default;
  /// Staging buffers for `capacity` samples.
  virtual Batch allocate(Device& device, int64_t capacity) const = 0;
  /// Returns such buffers with samples for a dry run, which by default are zeros.
  virtual Batch for_dry_run(Device& device, int64_t size) const;
  /// Returns how many samples `load` is to get at a time.
  virtual int64_t samples_per_load() const { return 4; }
  /// Fills the rows from `first_row` on. It is called from several threads at once, for different
  /// rows. A call that gets a whole batch may change the buffers' shapes, or replace them.
  virtual void load(std::span<const SampleRef> samples, Device& device, Batch& batch,
                    int64_t first_row) const = 0;
};

/// Loads a sequence of batches ahead of their use, into buffers that are allocated once.
///
/// Threads share the work by sample, and a sample's row is fixed beforehand, so the batches do not
/// depend on the number of threads or their timing. Neither does which error is thrown.
class Loader {
 public:
  /// The samples of batch `number`, of which there are at least one and at most the capacity.
  using Plan = std::function<std::vector<SampleRef>(int64_t number)>;

  struct Options {
    int64_t capacity = 1;
    int64_t workers = 0;  ///< With none, a batch is loaded only while `next` waits for it.
    int64_t prefetch = 1;
    /// For how long a sample is tried again after an `OutageError`.
    double outage_s = 0;
  };

  Loader(std::unique_ptr<SampleSource> source, Device& device, const Options& options);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  int64_t capacity() const { return capacity_; }

  /// Drops whatever was under way, and begins a sequence of `count` batches.
  void start(int64_t count, Plan plan);

  /// The next batch, on the device. It is valid until `next` or `start` is called again. Each
  /// wait for the threads ends as `give_up_if_overdue` says, since a read may hang for good.
  Batch next();

  /// Starts uploading the batch that `next` will return, if there is one. Call it when the device
  /// has work queued, which the copy then overlaps.
  void upload_ahead();

 private:
  struct Slot {
    Batch buffers;
    std::vector<SampleRef> samples;
    size_t claimed = 0;
    size_t loaded = 0;
    std::exception_ptr error;  ///< That of the lowest failed row.
    size_t error_row = 0;
    std::unique_ptr<Upload> upload;
  };

  Slot& slot_of(int64_t number) { return slots_[static_cast<size_t>(number) % slots_.size()]; }
  void schedule_up_to(int64_t end);
  void wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& is_ready);
  void load_through_outages(Slot& slot, size_t first, size_t end, const std::stop_token& stop);
  void load_some(std::unique_lock<std::mutex>& lock, const std::stop_token& stop);
  void work(const std::stop_token& stop);

  std::unique_ptr<SampleSource> source_;
  Device& device_;
  int64_t capacity_;
  Options options_;
  std::vector<Slot> slots_;  ///< A ring.
  Plan plan_;
  int64_t count_ = 0;
  int64_t delivered_ = 0;

  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::condition_variable has_loaded_;
  int64_t scheduled_ = 0;
  int64_t claiming_ = 0;  ///< The first batch with a sample that no thread has claimed.
  int64_t awaited_ = -1;  ///< The last batch that has been asked for.
  int busy_threads_ = 0;
  std::atomic<bool> is_dropping_ = false;
  std::atomic<bool> is_in_outage_ = false;
  std::vector<std::jthread> workers_;
};

/// The options for a rank that may use that many cores.
Loader::Options loader_options(const Config& config, int64_t capacity, int cores);

}  // namespace cairn
