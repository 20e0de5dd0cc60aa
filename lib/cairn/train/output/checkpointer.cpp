#include "cairn/train/output/checkpointer.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "cairn/checkpoint/restore.h"
#include "cairn/checkpoint/savers.h"
#include "cairn/checkpoint/state_hash.h"
#include "cairn/core/log.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/train/output/prepare_folder.h"
#include "cairn/train/output/writer_election.h"

namespace cairn {
namespace {

template <class Kind>
bool is_error_of_kind(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Kind&) {
    return true;
  } catch (...) {
    return false;
  }
}

/// Whether the disk is at fault, so that another attempt may work.
bool may_pass(const std::exception_ptr& error) {
  return is_error_of_kind<Error>(error) && !is_error_of_kind<UnsoundStateError>(error) &&
         !is_error_of_kind<LostClaimError>(error) && !is_error_of_kind<LostContact>(error) &&
         describe_failure(error).code == ExitCode::kFailed;
}

/// The second attempt saves the same step, which may be the best or the last.
Checkpoint commit_or_retry(CheckpointStore& store, const SaveRequest& request,
                           const StateList& state) {
  try {
    return store.commit(request, state);
  } catch (const Error& error) {
    if (!may_pass(std::current_exception())) throw;
    log::warn_for_node(error.what(), "; trying again");
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  return store.commit(request, state);
}

double seconds_before_retry(int64_t failures) {
  constexpr double kFirstPause = 5;
  constexpr double kLongestPause = 300;
  return std::min(kFirstPause * std::exp2(failures - 1), kLongestPause);
}

/// A save must take no more than this share of the grace period, which also has a step and the
/// exit.
constexpr double kShareForSaving = 5.0 / 6;

constexpr double kLatestFirstSaveSeconds = 120;

constexpr int kRescueTag = 0;

/// Saves this far apart keep up with their uploads, and cost training at most a tenth of its time.
double bounding_interval(double lasting_s, double stall_s) {
  return std::max(lasting_s, 10 * stall_s);
}

/// How long a stop waits for the step under way.
double patience_for(double grace_s, double lasting_s) {
  return std::max(std::min(grace_s * (1 - kShareForSaving), (grace_s - 2 * lasting_s) / 2), 1.0);
}

}  // namespace

Checkpointer::Checkpointer(const CheckpointConfig& config, ProcessGroup& group, RunOutput& output,
                           Source source)
    : config_(config),
      group_(group),
      output_(output),
      source_(std::move(source)),
      saved_step_(source_.progress.step()),
      requested_step_(saved_step_) {
  plan_stop(config_.grace_period_s, patience_for(config_.grace_period_s, 0));
}

bool Checkpointer::bring_to_agreement() {
  if (group_.size() == 1) return true;
  const std::string disagreement = find_disagreement(group_, hash_state(source_.state));
  if (disagreement.empty()) return true;
  if (!source_.ranks_are_alike) {
    // They would drift ever further apart. This gives them what a resume from here would.
    log::info("the ranks have rounded their updates differently, so all take rank 0's state");
    has_given_up_ = true;  // A state that is half replaced must not be rescued.
    for (const StatePart& part : source_.state) {
      broadcast_tensors(group_, replicas_in(*part.state));
      const Json scalars = group_.broadcast(part.state->scalars());
      if (scalars != part.state->scalars()) part.state->restore_scalars(scalars);
    }
    has_given_up_ = false;
    return false;
  }
  has_given_up_ = true;
  group_.on_leader([this] {
    collect();
    finish_alone();
    output_.folder().return_to_agreed();
  });
  fail("step ", source_.progress.step(), " was not saved, because ", disagreement,
       kAdviceOnDisagreement);
}

SaveRequest Checkpointer::request_for(bool agreed) const {
  SaveRequest request{.step = source_.progress.step(), .run = source_.describe()};
  request.run.agreed = agreed;
  return request;
}

void Checkpointer::save() {
  const Stopwatch stall;
  const bool agreed = bring_to_agreement();
  requested_step_ = source_.progress.step();
  const SavingRanks ranks = saving_ranks(kRescueTag + ++saves_);
  group_.all_or_none([&] {
    if (group_.is_leader()) {
      start_writing(ranks, agreed, stall.seconds());
    } else if (group_.rank() < ranks.count) {
      start_serving(ranks);
    }
  });
  since_save_.restart();
}

SavingRanks Checkpointer::saving_ranks(int tag) const {
  return {.group = &group_, .count = Savers(source_.state, group_.size()).count(), .tag = tag};
}

void Checkpointer::start_writing(SavingRanks ranks, bool agreed, double stalled_s) {
  const Stopwatch starting;
  std::optional<Snapshot>& snapshot = source_.snapshot;
  bool is_free = false;
  SaveRequest request;
  std::function<StateList()> state = [this] { return source_.state; };
  try {
    is_free = collect_unless_overdue();
    request = request_for(agreed);
    if (is_free && snapshot) state = snapshot->take();
  } catch (...) {
    dismiss_savers(ranks);
    throw;
  }
  check_s_ = stalled_s;
  // The save before may hang on another rank's disk.
  ranks.all_write = is_free;
  request.ranks = ranks;
  if (!is_free) {
    request.prunes = false;
    save_at_once(request, stalled_s + starting.seconds());
    return;
  }
  auto work = [this, request, state] { return write(request, state()); };
  if (snapshot) {
    writing_ = std::async(std::launch::async, [this, work = std::move(work)] {
      Written written;
      background_.run([&] { written = work(); });
      return written;
    });
  } else {
    writing_ = std::async(std::launch::deferred, std::move(work));
    writing_.wait();
  }
  stall_s_ = stalled_s + starting.seconds();
  poll();
}

bool Checkpointer::has_served() {
  constexpr std::chrono::milliseconds kTick(100);
  if (!serving_.valid()) return true;
  const WaitingForPeers waiting;
  while (serving_.wait_for(kTick) == std::future_status::timeout) {
    if (stop_is_overdue()) return false;
  }
  serving_.get();
  return true;
}

void Checkpointer::start_serving(const SavingRanks& ranks) {
  if (!has_served() || !source_.snapshot) {
    serve_share(output_.files(), source_.state, ranks);
    return;
  }
  serving_ = std::async(std::launch::async, [this, ranks, state = source_.snapshot->take()] {
    try {
      background_.run([&] { serve_share(output_.files(), state(), ranks); });
    } catch (const LostContact&) {
      return;  // The next collective reports it.
    }
  });
}

Checkpointer::Written Checkpointer::write(const SaveRequest& request, const StateList& state) {
  const Stopwatch writing;
  const auto dismiss = c10::make_scope_exit([&] { dismiss_savers(request.ranks); });
  Checkpoint checkpoint = commit_or_retry(output_.store(), request, state);
  return {.checkpoint = std::move(checkpoint), .seconds = writing.seconds()};
}

void Checkpointer::save_at_once(const SaveRequest& request, double stalled_s) {
  const Written written = write(request, source_.state);
  stall_s_ = stalled_s + written.seconds;
  log_save(written, /*in_background=*/false);
}

bool Checkpointer::is_still_writing() {
  constexpr double kTickSeconds = 0.1;
  if (!writing_.valid() || writing_.wait_for(std::chrono::duration<double>(kTickSeconds)) !=
                               std::future_status::timeout) {
    return false;
  }
  // Its progress is training's for as long as training waits for it.
  if (background_.idle_seconds() < 2 * kTickSeconds) kick_watchdog();
  return true;
}

bool Checkpointer::collect_unless_overdue() {
  while (is_still_writing()) {
    if (stop_is_overdue()) return false;
  }
  collect();
  return true;
}

void Checkpointer::poll() {
  if (!output_.is_writer()) return;
  try {
    output_.store().wait(0);
  } catch (...) {
    has_given_up_ = is_error_of_kind<LostClaimError>(std::current_exception());
    has_finished_ = true;
    throw;
  }
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    collect();
  }
  plan_for_a_stop();
}

void Checkpointer::plan_for_a_stop() {
  const double grace_s = config_.grace_period_s;
  lasting_s_ = write_s_ + output_.store().backlog().upload_s;
  if (stop_requested()) return;
  plan_stop(grace_s, patience_for(grace_s, lasting_s_));
  if (lasting_s_ <= kShareForSaving * grace_s || std::exchange(has_warned_of_grace_, true)) return;
  log::warn(
      "a save takes ", fixed(lasting_s_, 1), " s to last, which does not fit the grace period of ",
      grace_s,
      " s (checkpoint.grace_period_s); to bound what a stop loses, the run now saves about every ",
      format_duration(std::ceil(bounding_interval(lasting_s_, stall_s_))));
}

bool Checkpointer::wants_save() const {
  const double minutes = config_.every_minutes;
  const double since_s = since_save_.seconds();
  if (minutes > 0 && since_s >= 60 * minutes) return true;
  if (!output_.is_writer() || writing_.valid()) return false;
  if (failures_ > 0) return since_failure_.seconds() >= seconds_before_retry(failures_);
  if (source_.is_sharded() &&
      since_s >= std::max(kShardedSaveSeconds, bounding_interval(lasting_s_, stall_s_))) {
    return true;
  }
  // An early first save measures how long one takes.
  if (write_s_ == 0) {
    return minutes > 0 && since_s >= std::min(config_.grace_period_s, kLatestFirstSaveSeconds);
  }
  return lasting_s_ > kShareForSaving * config_.grace_period_s &&
         since_s >= bounding_interval(lasting_s_, stall_s_) &&
         !output_.store().backlog().lacks_newest;
}

bool Checkpointer::settle(double hurried_s) {
  constexpr double kTickSeconds = 0.25;
  const bool is_late = hurried_s > kShareForSaving * config_.grace_period_s;
  const bool is_overtaken = saved_step_ == source_.progress.step();
  if (!is_still_writing()) {
    collect(/*is_last=*/!is_overtaken);
  } else if (!is_overtaken || !is_late) {
    return false;
  }
  if (output_.store().wait(kTickSeconds)) return true;
  kick_watchdog();
  if (!is_late) return false;
  const Backlog left = output_.store().backlog();
  if (!left.lacks_newest) {
    if (left.lacks_best) {
      log::warn(
          "there was no time to upload the best checkpoint; the next start on this machine takes "
          "it from ",
          left.staging);
    }
    return true;
  }
  // An upload that moves may go on, since whoever gave the signal may wait for it.
  if (left.stalled_s < config_.grace_period_s / 2) return false;
  fail("the bucket does not answer, so the last checkpoint is only in ", left.staging,
       ", from where the next start on this machine takes it");
}

void Checkpointer::finish() {
  try {
    // The other ranks wait a moment at a time, so that no timeout ends the wait for a bucket.
    for (bool is_done = false; !is_done; is_done = group_.broadcast(is_done)) {
      group_.on_leader([&] {
        // A write that hangs must be left for the watchdog to see.
        do {
          is_done = settle(seconds_since_stop());
        } while (!is_done && writing_.valid());
        if (broke_off_) std::rethrow_exception(broke_off_);
        if (is_done && saved_step_ != requested_step_) fail(failure_);
      });
    }
    group_.on_leader([this] { output_.events().sync_last_events(); });
    output_.end_relay();
  } catch (const LostContact&) {
    throw;
  } catch (...) {
    has_given_up_ = has_finished_ = true;
    throw;
  }
  has_finished_ = true;
}

void Checkpointer::finish_alone() {
  const Stopwatch waited;
  while (!settle(std::max(waited.seconds(), seconds_since_stop()))) {
  }
  output_.events().sync_last_events();
}

void Checkpointer::amend(const StateList& parts) {
  group_.on_leader([&] {
    RunFolder& folder = output_.folder();
    output_.events().sync();
    amend_checkpoint(output_.files(), folder.checkpoint_path(source_.progress.step()), parts);
    prune_checkpoints(folder, config_.keep, source_.progress.best());
  });
}

void Checkpointer::collect(bool is_last) {
  while (!has_served()) {
  }
  while (is_still_writing()) {
  }
  if (!writing_.valid()) return;
  std::optional<Written> written;
  try {
    written = writing_.get();
  } catch (const LostContact&) {
    broke_off_ = std::current_exception();
    log::warn("a save broke off, because a rank was lost with its share of the state");
    return;
  } catch (...) {
    failure_ = describe_failure(std::current_exception()).message;
    since_failure_.restart();
    if (is_last || !may_pass(std::current_exception())) {
      has_given_up_ = true;
      throw;
    }
  }
  if (written) {
    log_save(*written, source_.snapshot.has_value());
  } else if (++failures_ < config_.max_failures) {
    log::warn("a save failed: ", failure_, "; the next comes within ",
              format_duration(seconds_before_retry(failures_)));
  } else {
    has_given_up_ = true;
    fail(failure_, "; that makes ", counted(failures_, "failed save"),
         " in a row (checkpoint.max_failures)");
  }
}

void Checkpointer::log_save(const Written& written, bool in_background) {
  const Checkpoint& checkpoint = written.checkpoint;
  failures_ = 0;
  saved_step_ = std::max(saved_step_, checkpoint.step());
  write_s_ = written.seconds;
  output_.events().write({{"event", "checkpoint"},
                          {"step", checkpoint.step()},
                          {"stall_s", stall_s_},
                          {"check_s", check_s_},
                          {"write_s", written.seconds},
                          {"background", in_background},
                          {"writers", checkpoint.sharers.size()},
                          {"bytes", checkpoint.bytes()}});
  log::info(output_.store().stages() ? "staged " : "saved ", checkpoint.folder.filename(), " (",
            format_bytes(checkpoint.bytes()), ", ", fixed(written.seconds, 2),
            in_background ? " s in the background)" : " s)");
}

void Checkpointer::rescue_shares(bool is_alone) {
  const int64_t step = source_.progress.step();
  const SavingRanks ranks = saving_ranks(kRescueTag);
  is_alone = is_alone || group_.rank() >= ranks.count;
  try {
    if (!is_alone) meet_savers(ranks, step);
    if (!is_alone && !group_.is_leader()) serve_share(output_.files(), source_.state, ranks);
  } catch (const LostContact&) {
    is_alone = true;
  }
  if (!group_.is_leader()) {
    has_served();
    return;
  }
  const bool is_free = collect_unless_overdue();
  if (step == (is_free ? saved_step_ : requested_step_)) {
    if (!is_alone) dismiss_savers(ranks);
  } else if (is_alone) {
    log::warn("a rank's share of the state is lost, so the run goes back to its last checkpoint");
  } else {
    SaveRequest request = request_for(/*agreed=*/false);
    request.prunes = false;
    request.ranks = ranks;
    request.ranks.all_write = is_free;
    check_s_ = 0;
    save_at_once(request, 0);
  }
}

void Checkpointer::rescue_whole(bool is_alone) {
  const int64_t step = source_.progress.step();
  if (group_.is_leader() && group_.size() > 1 && !has_finished_) {
    announce_rescue(output_.files(), output_.folder());
  }
  const bool is_free = collect_unless_overdue();
  // A save that is under way will end, unless it needs a rank that is lost.
  const bool will_end = !is_free && (!is_alone || saving_ranks(kRescueTag).count == 1);
  if (step == saved_step_ || (will_end && step == requested_step_)) return;
  if (const auto& best = source_.progress.best();
      broke_off_ && best && best->step == requested_step_ && best->step < step) {
    log::warn("that was the best checkpoint, so the run goes back and makes it again");
    return;
  }
  if (!group_.is_leader() && (!is_alone || !output_.take_over())) return;
  SaveRequest request = request_for(/*agreed=*/group_.size() == 1);
  request.prunes = request.run.agreed && is_free;
  check_s_ = 0;
  save_at_once(request, 0);
}

bool Checkpointer::rescue(const std::exception_ptr& error, bool is_whole) {
  const int64_t step = source_.progress.step();
  const bool is_alone = is_error_of_kind<LostContact>(error);
  try {
    const bool is_sound = is_whole && !has_given_up_ && source_.progress.non_finite_in_a_row() == 0;
    if (is_sound) source_.is_sharded() ? rescue_shares(is_alone) : rescue_whole(is_alone);
    // Rank 0 may have saved this very step before it was lost.
    if (!output_.is_writer()) return is_alone && stop_requested() && output_.has_checkpoint(step);
    if (has_finished_) return false;
    finish_alone();
    return step == saved_step_;
  } catch (const LostClaimError& lost) {
    log::info(lost.what());
  } catch (...) {
    log::warn_for_node("step ", step, " could not be saved after the error: ",
                       describe_failure(std::current_exception()).message);
  }
  return false;
}

}  // namespace cairn
