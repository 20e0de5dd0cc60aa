#include "cairn/train/output/uploader.h"

#include <algorithm>

#include "cairn/checkpoint/claim.h"
#include "cairn/core/log.h"

namespace cairn {

using Seconds = std::chrono::duration<double>;

Uploader::Uploader(Options options)
    : options_(std::move(options)), thread_([this](const std::stop_token& stop) { work(stop); }) {}

void Uploader::add(std::shared_ptr<const StagedCheckpoint> staged) {
  const std::scoped_lock lock(mutex_);
  best_ = staged->checkpoint.manifest.progress().best;
  waiting_.push_back(std::move(staged));
  // A doubtful checkpoint makes way only for a newer one of its kind.
  int64_t trusted = 0;
  int64_t doubtful = 0;
  for (size_t i = waiting_.size(); i-- > 0;) {
    const Checkpoint& checkpoint = waiting_[i]->checkpoint;
    int64_t& count = checkpoint.manifest.is_trusted() ? trusted : doubtful;
    if (++count > options_.keep && !is_best(*waiting_[i])) {
      waiting_.erase(waiting_.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  changed_.notify_all();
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
  const bool has_ended = changed_.wait_for(lock, Seconds(seconds), [this] {
    return error_ || (waiting_.empty() && extras_.empty() && !is_busy_);
  });
  if (error_) std::rethrow_exception(error_);
  return has_ended;
}

double Uploader::outage_seconds() const {
  const std::scoped_lock lock(mutex_);
  return outage_ ? outage_->seconds() : 0;
}

std::function<void()> Uploader::next_job() {
  if (waiting_.empty()) {
    if (extras_.empty()) return options_.sync_logs;
    auto extra = std::move(extras_.front());
    extras_.pop_front();
    return extra;
  }
  const auto best =
      std::ranges::find_if(waiting_, [this](const auto& staged) { return is_best(*staged); });
  return [this, staged = best == waiting_.end() ? waiting_.back() : *best, score = best_] {
    options_.commit(*staged, score);
    const std::scoped_lock lock(mutex_);
    std::erase(waiting_, staged);
  };
}

void Uploader::work(const std::stop_token& stop) {
  constexpr Seconds kLogInterval(60);
  std::unique_lock lock(mutex_);
  while (!error_) {
    changed_.wait_for(lock, stop, kLogInterval,
                      [this] { return !waiting_.empty() || !extras_.empty(); });
    if (stop.stop_requested()) return;
    is_busy_ = true;
    double pause_s = 0;
    try {
      const std::function<void()> job = next_job();
      lock.unlock();
      job();
      lock.lock();
      if (outage_) {
        log::info("the bucket answers again, after ", format_duration(outage_->seconds()));
      }
      outage_.reset();
    } catch (const Error& error) {
      lock.lock();
      pause_s = note_failure(error);
    } catch (...) {
      if (!lock.owns_lock()) lock.lock();
      error_ = std::current_exception();
    }
    is_busy_ = false;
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
  return std::clamp(failing_s / 10, 0.2, 5.0);
}

}  // namespace cairn
