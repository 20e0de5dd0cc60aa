#include "cairn/launch/supervisor.h"

#include <algorithm>
#include <ctime>

#include "cairn/core/log.h"

namespace cairn {
namespace {

/// After a rank has failed because of another, how long to wait for the other's own error.
constexpr double kWaitForCauseSeconds = 3;
/// For ranks that freeze before any has read `dist.timeout_s`.
constexpr double kMaxLoadSeconds = 600;

/// The failure of a rank. One that is the rank's own comes before one caused by a peer.
std::optional<Failure> most_telling_failure(const std::list<RankProcess>& ranks) {
  std::optional<Failure> chosen;
  for (const RankProcess& rank : ranks) {
    const auto failure = rank.failure();
    if (failure && (!chosen || (chosen->caused_by_peer && !failure->caused_by_peer))) {
      chosen = failure;
    }
  }
  return chosen;
}

/// Returns the ranks that have been silent for too long, each with what to say of it.
std::vector<std::pair<RankProcess*, std::string>> find_frozen(std::list<RankProcess>& ranks,
                                                              double elapsed_s, bool is_stopping) {
  Heartbeat limits;
  bool has_saver = false;
  for (RankProcess& rank : ranks) {
    const Heartbeat beat = rank.listen(elapsed_s);
    limits.timeout_s = std::max(limits.timeout_s, beat.timeout_s);
    limits.silence_s = std::max(limits.silence_s, beat.silence_s);
    has_saver =
        has_saver || rank.has_stopped_safely() || (rank.is_training() && rank.silent_seconds() < 1);
  }
  if (limits.timeout_s == 0) limits.timeout_s = kMaxLoadSeconds;
  if (is_stopping && has_saver) limits.silence_s = std::min(limits.silence_s, kSilenceAfterStop);
  std::vector<std::pair<RankProcess*, std::string>> frozen;
  for (RankProcess& rank : ranks) {
    // A rank cannot beat before it has loaded its libraries.
    const double limit_s = rank.has_beaten() ? limits.silence_s : limits.timeout_s;
    if (rank.has_ended() || rank.silent_seconds() <= limit_s) continue;
    frozen.emplace_back(
        &rank, cat("rank ", rank.rank(), " froze: it gave no sign of life for ", limit_s,
                   limit_s < limits.timeout_s ? " s (dist.silence_s)" : " s (dist.timeout_s)"));
  }
  return frozen;
}

void ask_to_stop(std::list<RankProcess>& ranks) {
  for (RankProcess& rank : ranks) rank.send(SIGTERM);
}

}  // namespace

Supervisor::Supervisor(std::optional<double> grace_period_s) : grace_period_s_(grace_period_s) {
  struct sigaction standard{};
  standard.sa_handler = SIG_DFL;
  sigaction(SIGCHLD, &standard, nullptr);  // Ignored, it would discard the ranks' exit codes.
  std::signal(SIGPIPE, SIG_IGN);           // Nobody may be reading the warning about a restart.
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGCHLD);
  for (const int signal : stop_signals()) sigaddset(&signals_, signal);
  sigprocmask(SIG_BLOCK, &signals_, nullptr);
}

bool Supervisor::take_signal(long nanoseconds) {
  const timespec pause{.tv_sec = 0, .tv_nsec = nanoseconds};
  const int signal = sigtimedwait(&signals_, nullptr, &pause);
  if (signal < 0 || signal == SIGCHLD) return false;
  if (signal == SIGINT) ++interrupts_;
  if (!since_stop_) since_stop_.emplace();
  return true;
}

bool Supervisor::is_stopping() {
  take_signal(0);  // Pending signals come lowest first, and those to stop are below SIGCHLD.
  return since_stop_.has_value();
}

bool Supervisor::pause(double seconds) {
  for (const Stopwatch paused; paused.seconds() < seconds && !since_stop_;) {
    take_signal(100'000'000);
  }
  return !since_stop_;
}

bool Supervisor::has_lost_patience() const {
  return interrupts_ > 1 ||
         (since_stop_ && grace_period_s_ && since_stop_->seconds() > *grace_period_s_);
}

void Supervisor::check_patience() const {
  if (interrupts_ > 1) fail("interrupted twice; ended without saving");
  if (has_lost_patience()) {
    fail("the ranks did not stop within the grace period of ", grace_period_s_.value_or(0),
         " s and were killed; earlier checkpoints are intact, and --grace-period gives more time");
  }
}

ExitCode Supervisor::supervise(std::list<RankProcess>& ranks) {
  try {
    return watch(ranks);
  } catch (const Error& error) {
    wait_for_survivors(ranks);
    has_failed_to_start_ = std::ranges::any_of(ranks, &RankProcess::has_failed_to_start);
    if (std::ranges::none_of(ranks, &RankProcess::has_stopped_safely)) throw;
    log::warn(error.what(), "; the last whole step was saved all the same");
    return ExitCode::kInterrupted;
  }
}

void Supervisor::wait_for_survivors(std::list<RankProcess>& ranks) {
  if (std::ranges::any_of(ranks, &RankProcess::was_interrupted_twice)) return;
  for (double elapsed_s = 0; !has_lost_patience();) {
    const auto frozen = find_frozen(ranks, elapsed_s, since_stop_.has_value());
    bool has_survivor = false;
    for (RankProcess& rank : ranks) {
      const bool survives =
          rank.is_training() &&
          std::ranges::none_of(frozen, [&rank](const auto& one) { return one.first == &rank; });
      // The survivors learn of the failure when its connections close.
      if (!survives) rank.send(SIGKILL);
      has_survivor = has_survivor || survives;
    }
    if (!has_survivor) return;
    const Stopwatch pause;
    if (take_signal(100'000'000)) ask_to_stop(ranks);
    elapsed_s = std::min(pause.seconds(), 0.5);
  }
}

ExitCode Supervisor::watch(std::list<RankProcess>& ranks) {
  Stopwatch since_all_was_well;
  while (true) {
    // Counting asks each rank, so that every one that has ended is seen to.
    const bool all_ended =
        std::ranges::count_if(ranks, &RankProcess::has_ended) == std::ssize(ranks);
    const auto failure = most_telling_failure(ranks);
    if (std::ranges::any_of(ranks, &RankProcess::was_interrupted_twice)) since_stop_.emplace();
    bool passes_on = false;
    // Ranks stop together, except at the start: there one leaves alone, and its peers then fail or
    // wait.
    if ((!failure || failure->caused_by_peer) &&
        std::ranges::any_of(ranks, &RankProcess::was_interrupted)) {
      if (all_ended) return ExitCode::kInterrupted;
      passes_on = true;
      if (!since_stop_) since_stop_.emplace();
    } else if (!failure) {
      if (all_ended) return ExitCode::kDone;
      since_all_was_well.restart();
    } else if (all_ended || !failure->caused_by_peer ||
               since_all_was_well.seconds() > kWaitForCauseSeconds) {
      throw Error(failure->code, failure->message);
    }
    check_patience();

    const Stopwatch pause;
    // Always SIGTERM: a terminal sends Ctrl-C to the ranks too, and they would count it twice.
    if (take_signal(100'000'000) || passes_on) ask_to_stop(ranks);
    // A longer pause means that the launcher was suspended, and its ranks with it.
    const auto frozen = find_frozen(ranks, std::min(pause.seconds(), 0.5), since_stop_.has_value());
    if (!frozen.empty()) fail(frozen.front().second);
  }
}

}  // namespace cairn
