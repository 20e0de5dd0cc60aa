#include "cairn/train/output/uploader.h"

#include <algorithm>

#include "cairn/checkpoint/claim.h"
#include "cairn/core/log.h"
#include "cairn/launch/stop_signal.h"

namespace cairn {

using Seconds = std::chrono::duration<double>;

Uploader::Uploader(Options options)
    : options_(std::move(options)), thread_([this](const std::stop_token& stop) { work(stop); }) {}

void Uploader::add(StagedCheckpoint staged) {
  const std::scoped_lock lock(mutex_);
  const int64_t step = staged.checkpoint.step();
  if (step >= newest_) best_ = staged.checkpoint.manifest.progress().best;
  newest_ = std::max(newest_, step);
  waiting_[step] = std::move(staged);
  drop_needless();
  make_way_for_newest();
  changed_.notify_all();
}

void Uploader::drop_needless() {
  const bool has_time = !stop_requested() || waiting_.contains(newest_);
  // A doubtful checkpoint makes way only for a newer one of its kind.
  int64_t trusted = 0;
  int64_t doubtful = 0;
  for (auto at = waiting_.end(); at != waiting_.begin();) {
    const auto& [step, staged] = *--at;
    int64_t& count = staged.checkpoint.manifest.is_trusted() ? trusted : doubtful;
    if ((++count <= options_.keep && has_time) || is_best(step) || step == on_its_way_) continue;
    options_.drop(staged.checkpoint);
    at = waiting_.erase(at);
  }
}

void Uploader::make_way_for_newest() {
  if (stop_requested() && is_busy_ && waiting_.contains(newest_) && on_its_way_ != newest_) {
    errand_.cancel_after(0);
  }
}

void Uploader::add_extra(std::function<void()> write) {
  constexpr size_t kMostExtras = 16;
  const std::scoped_lock lock(mutex_);
  extras_.push_back(std::move(write));
  if (extras_.size() > kMostExtras) extras_.pop_front();
  changed_.notify_all();
}

bool Uploader::wait(double seconds) {
  std::unique_lock lock(mutex_);
  make_way_for_newest();
  const bool has_ended = changed_.wait_for(lock, Seconds(seconds),
                                           [this] { return error_ || (!has_work() && !is_busy_); });
  if (error_) std::rethrow_exception(error_);
  return has_ended;
}

Backlog Uploader::backlog() const {
  const std::scoped_lock lock(mutex_);
  return {.lacks_newest = waiting_.contains(newest_),
          .lacks_best = best_ && waiting_.contains(best_->step),
          .stalled_s =
              std::max(outage_ ? outage_->seconds() : 0, is_busy_ ? errand_.idle_seconds() : 0),
          .upload_s = upload_s_};
}

std::function<void()> Uploader::next_job() {
  drop_needless();
  const bool is_urgent = !waiting_.empty() && stop_requested();
  if (needs_pruning_ && !is_urgent) {
    return [this, best = best_] {
      options_.prune(best);
      const std::scoped_lock lock(mutex_);
      needs_pruning_ = false;
    };
  }
  if (waiting_.empty()) {
    if (extras_.empty()) return options_.sync_logs;
    auto extra = std::move(extras_.front());
    extras_.pop_front();
    return extra;
  }
  on_its_way_ = !is_urgent && best_ && waiting_.contains(best_->step) ? best_->step
                                                                      : waiting_.rbegin()->first;
  return [this, staged = waiting_.at(*on_its_way_)] {
    const Stopwatch uploading;
    options_.commit(staged.checkpoint);
    const std::scoped_lock lock(mutex_);
    upload_s_ = uploading.seconds();
    needs_pruning_ = needs_pruning_ || staged.prunes;
    waiting_.erase(staged.checkpoint.step());
    options_.drop(staged.checkpoint);
  };
}

void Uploader::work(const std::stop_token& stop) {
  constexpr Seconds kLogInterval(60);
  const std::stop_callback cancel(stop, [this] { errand_.cancel_after(0); });
  std::unique_lock lock(mutex_);
  while (!error_) {
    changed_.wait_for(lock, stop, kLogInterval, [this] { return has_work(); });
    errand_.renew();
    if (stop.stop_requested()) return;
    is_busy_ = true;
    double pause_s = 0;
    try {
      const std::function<void()> job = next_job();
      lock.unlock();
      errand_.run(job);
      lock.lock();
      if (outage_) {
        log::info("the bucket answers again, after ", format_duration(outage_->seconds()));
      }
      outage_.reset();
    } catch (const Errand::Cancelled&) {
      lock.lock();
    } catch (const Error& error) {
      if (!lock.owns_lock()) lock.lock();
      pause_s = note_failure(error);
    } catch (...) {
      if (!lock.owns_lock()) lock.lock();
      error_ = std::current_exception();
    }
    is_busy_ = false;
    on_its_way_.reset();
    changed_.notify_all();
    changed_.wait_for(lock, stop, Seconds(pause_s), [] { return false; });
  }
}

double Uploader::note_failure(const Error& error) {
  // Even a refusal may pass, as when credentials have expired and are about to be renewed.
  if (dynamic_cast<const LostClaimError*>(&error) != nullptr ||
      dynamic_cast<const DamageError*>(&error) != nullptr) {
    error_ = std::current_exception();
    return 0;
  }
  if (!outage_) {
    outage_.emplace();
    next_warning_s_ = 0;
  }
  const double failing_s = outage_->seconds();
  if (failing_s >= options_.max_outage_s) {
    error_ = std::make_exception_ptr(Error(
        ExitCode::kFailed, cat(error.what(), "; uploads have failed for ",
                               format_duration(failing_s), " (checkpoint.max_outage_minutes)")));
    return 0;
  }
  if (failing_s >= next_warning_s_) {
    log::warn_for_node("an upload failed: ", error.what(),
                       "; it is tried again, and no step is lost while this machine lasts");
    next_warning_s_ = failing_s + 60;
  }
  return std::clamp(failing_s / 10, 0.2, 1.0);
}

}  // namespace cairn
