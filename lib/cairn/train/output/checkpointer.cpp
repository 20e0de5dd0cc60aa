#include "cairn/train/output/checkpointer.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "cairn/checkpoint/restore.h"
#include "cairn/checkpoint/state_hash.h"
#include "cairn/core/log.h"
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
         !is_error_of_kind<LostClaimError>(error) &&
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

}  // namespace

Checkpointer::Checkpointer(const CheckpointConfig& config, ProcessGroup& group, RunOutput& output,
                           Source source)
    : config_(config),
      group_(group),
      output_(output),
      source_(std::move(source)),
      saved_step_(source_.progress.step()) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only if logging fails too
Checkpointer::~Checkpointer() {
  try {
    collect(/*is_last=*/true);
    if (!has_finished_) finish_alone();
  } catch (...) {
    log::warn("the last save failed too: ", describe_failure(std::current_exception()).message);
  }
}

bool Checkpointer::bring_to_agreement() {
  const std::string disagreement = find_disagreement(group_, source_.state);
  if (disagreement.empty()) return true;
  if (!source_.ranks_are_alike) {
    // They would drift ever further apart. This gives them what a resume from here would.
    log::info("the ranks have rounded their updates differently, so all take rank 0's state");
    has_given_up_ = true;  // A state that is half replaced must not be rescued.
    for (const StatePart& part : source_.state) {
      broadcast_tensors(group_, part.state->tensors());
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
       "; suspect faulty memory or a faulty link, and resume from the last checkpoint");
}

SaveRequest Checkpointer::request_for(bool agreed) const {
  SaveRequest request{.step = source_.progress.step(), .run = source_.describe()};
  request.run.agreed = agreed;
  return request;
}

void Checkpointer::save() {
  const Stopwatch stall;
  const bool agreed = bring_to_agreement();
  const double check_s = stall.seconds();
  group_.on_leader([&] {
    collect();
    check_s_ = check_s;
    std::optional<Snapshot>& snapshot = source_.snapshot;
    writing_ = std::async(snapshot ? std::launch::async : std::launch::deferred,
                          [&store = output_.store(), request = request_for(agreed),
                           state = snapshot ? snapshot->take() : [this] { return source_.state; }] {
                            const Stopwatch writing;
                            Checkpoint checkpoint = commit_or_retry(store, request, state());
                            return Written{.checkpoint = std::move(checkpoint),
                                           .seconds = writing.seconds()};
                          });
    if (!snapshot) writing_.wait();
    stall_s_ = stall.seconds();
    poll();
  });
}

void Checkpointer::poll() {
  try {
    if (output_.is_writer()) output_.store().wait(0);
  } catch (...) {
    has_given_up_ = has_finished_ = true;
    throw;
  }
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    collect();
  }
}

bool Checkpointer::wants_retry() const {
  return failures_ > 0 && !writing_.valid() &&
         since_failure_.seconds() >= seconds_before_retry(failures_);
}

void Checkpointer::finish() {
  group_.on_leader([this] {
    collect(/*is_last=*/true);
    has_given_up_ = has_given_up_ || failures_ > 0;
    if (failures_ > 0) fail(failure_);
  });
  try {
    // The other ranks wait a second at a time, so that no timeout ends the wait for a bucket.
    for (bool is_done = false; !is_done; is_done = group_.broadcast(is_done)) {
      group_.on_leader([&] { is_done = output_.store().wait(1); });
      kick_watchdog();
    }
    group_.on_leader([this] { output_.events().sync_last_events(); });
  } catch (const LostContact&) {
    throw;
  } catch (...) {
    has_given_up_ = has_finished_ = true;
    throw;
  }
  has_finished_ = true;
}

void Checkpointer::finish_alone() {
  constexpr double kPatienceSeconds = 30;
  if (!output_.is_writer()) return;
  while (!output_.store().wait(1)) {
    if (output_.store().outage_seconds() > kPatienceSeconds) fail("the bucket does not answer");
    kick_watchdog();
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
  if (!writing_.valid()) return;
  std::optional<Written> written;
  try {
    written = writing_.get();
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
  saved_step_ = checkpoint.step();
  output_.events().write({{"event", "checkpoint"},
                          {"step", checkpoint.step()},
                          {"stall_s", stall_s_},
                          {"check_s", check_s_},
                          {"write_s", written.seconds},
                          {"background", in_background},
                          {"bytes", checkpoint.bytes()}});
  log::info(output_.store().stages() ? "staged " : "saved ", checkpoint.folder.filename(), " (",
            format_bytes(checkpoint.bytes()), ", ", fixed(written.seconds, 2),
            in_background ? " s in the background)" : " s)");
}

void Checkpointer::rescue(const std::exception_ptr& error) {
  const int64_t step = source_.progress.step();
  const bool is_alone = is_error_of_kind<LostContact>(error);
  if (has_given_up_ || source_.progress.non_finite_in_a_row() > 0) return;
  try {
    if (group_.is_leader() && group_.size() > 1) announce_rescue(output_.files(), output_.folder());
    collect();
    if (step == saved_step_ || !(group_.is_leader() || (is_alone && output_.take_over()))) return;
    const Stopwatch writing;
    SaveRequest request = request_for(/*agreed=*/group_.size() == 1);
    request.prunes = request.run.agreed;
    Checkpoint checkpoint = commit_or_retry(output_.store(), request, source_.state);
    stall_s_ = writing.seconds();
    check_s_ = 0;
    log_save({.checkpoint = std::move(checkpoint), .seconds = stall_s_}, /*in_background=*/false);
  } catch (const LostClaimError& lost) {
    has_finished_ = true;
    log::info(lost.what());
  } catch (...) {
    log::warn_for_node("step ", step, " could not be saved after the error: ",
                       describe_failure(std::current_exception()).message);
  }
}

}  // namespace cairn
