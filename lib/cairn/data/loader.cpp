#include "cairn/data/loader.h"

#include <algorithm>

#include "cairn/config/python_name.h"
#include "cairn/core/file_system.h"
#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/core/stopwatch.h"
#include "cairn/launch/watchdog.h"

namespace cairn {

Batch SampleSource::for_dry_run(Device& device, int64_t size) const {
  Batch batch = allocate(device, size);
  for (const at::Tensor& part : batch) part.zero_();
  return batch;
}

Loader::Options loader_options(const Config& config, int64_t capacity, int cores) {
  constexpr int kMaxAutoWorkers = 32;
  const int64_t workers = config.data.workers.value_or(std::clamp(cores, 1, kMaxAutoWorkers));
  // A Python worker may take a whole batch, so each needs one of its own.
  const bool has_processes = PythonName::parse(config.data.train).has_value();
  return {
      .capacity = capacity,
      .workers = workers,
      .prefetch = config.data.prefetch + (has_processes ? std::max<int64_t>(workers - 1, 0) : 0),
      .outage_s = 60 * config.checkpoint.max_outage_minutes};
}

Loader::Loader(std::unique_ptr<SampleSource> source, Device& device, const Options& options)
    : source_(std::move(source)),
      device_(device),
      capacity_(options.capacity),
      options_(options),
      slots_(static_cast<size_t>(options.prefetch) + 1) {
  for (Slot& slot : slots_) slot.buffers = source_->allocate(device, capacity_);
  for (int64_t i = 0; i < std::max<int64_t>(options.workers, 1); ++i) {
    workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

Loader::~Loader() {
  for (std::jthread& worker : workers_) worker.request_stop();
}

void Loader::start(int64_t count, Plan plan) {
  {
    std::unique_lock lock(mutex_);
    scheduled_ = claiming_ = 0;
    awaited_ = -1;
    is_dropping_ = true;
    wait_until(lock, [this] { return busy_threads_ == 0; });
    is_dropping_ = false;
  }
  plan_ = std::move(plan);
  count_ = count;
  delivered_ = 0;
  schedule_up_to(std::ssize(slots_));
}

Batch Loader::next() {
  TORCH_CHECK(delivered_ < count_, "the loader has no batch left");
  schedule_up_to(delivered_ + std::ssize(slots_));  // Reuses the slot of the batch before.
  upload_ahead();
  const Slot& slot = slot_of(delivered_++);
  if (slot.error) std::rethrow_exception(slot.error);
  return slot.upload->take();
}

void Loader::upload_ahead() {
  Slot& slot = slot_of(delivered_);
  if (delivered_ == count_ || slot.upload) return;
  {
    std::unique_lock lock(mutex_);
    awaited_ = delivered_;
    if (options_.workers == 0) has_work_.notify_all();
    wait_until(lock, [&slot] { return slot.loaded == slot.samples.size(); });
  }
  if (slot.error) return;
  Batch rows;
  for (const at::Tensor& buffer : slot.buffers) {
    rows.push_back(buffer.narrow(0, 0, std::ssize(slot.samples)));
  }
  slot.upload = device_.upload(std::move(rows));
}

void Loader::schedule_up_to(int64_t end) {
  // Only this thread writes `scheduled_`, and no worker touches a slot that is not scheduled.
  while (scheduled_ < std::min(end, count_)) {
    Slot& slot = slot_of(scheduled_);
    if (slot.upload) slot.upload->wait_until_read();
    slot.upload.reset();
    slot.samples = plan_(scheduled_);
    TORCH_CHECK(!slot.samples.empty() && std::ssize(slot.samples) <= capacity_, "bad batch size");
    slot.claimed = slot.loaded = 0;
    slot.error = nullptr;
    const std::scoped_lock lock(mutex_);
    ++scheduled_;
    has_work_.notify_all();
  }
}

void Loader::wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& is_ready) {
  while (!has_loaded_.wait_for(lock, std::chrono::milliseconds(100), is_ready)) {
    give_up_if_overdue();
  }
}

void Loader::load_through_outages(Slot& slot, size_t first, size_t end,
                                  const std::stop_token& stop) {
  const Stopwatch trying;
  for (bool has_failed = false;; has_failed = true) {
    try {
      source_->load(std::span(slot.samples).subspan(first, end - first), device_, slot.buffers,
                    static_cast<int64_t>(first));
      if (has_failed && is_in_outage_.exchange(false)) log::info("the data can be read again");
      return;
    } catch (const OutageError& error) {
      if (trying.seconds() >= options_.outage_s || is_dropping_) throw;
      if (!is_in_outage_.exchange(true)) {
        log::warn_for_node(error.what(), "; training waits for it");
      }
      if (!sleep_unless_stopped(stop, std::clamp(trying.seconds() / 10, 0.2, 5.0))) throw;
    }
  }
}

void Loader::load_some(std::unique_lock<std::mutex>& lock, const std::stop_token& stop) {
  Slot& slot = slot_of(claiming_);
  const size_t first = slot.claimed;
  const size_t end =
      std::min(first + static_cast<size_t>(source_->samples_per_load()), slot.samples.size());
  slot.claimed = end;
  if (end == slot.samples.size()) ++claiming_;
  ++busy_threads_;

  lock.unlock();
  std::exception_ptr error;
  try {
    device_.bind_thread();
    load_through_outages(slot, first, end, stop);
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();

  if (error && (!slot.error || first < slot.error_row)) {
    slot.error = error;
    slot.error_row = first;
  }
  slot.loaded += end - first;
  if (--busy_threads_ == 0 || slot.loaded == slot.samples.size()) has_loaded_.notify_all();
}

void Loader::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_work = [this] {
    return claiming_ < scheduled_ && (options_.workers > 0 || claiming_ <= awaited_);
  };
  while (has_work_.wait(lock, stop, has_work) && !stop.stop_requested()) {
    load_some(lock, stop);
  }
}

}  // namespace cairn
