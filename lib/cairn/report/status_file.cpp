#include "cairn/report/status_file.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/launch/peer_process.h"
#include "cairn/launch/stop_signal.h"

namespace cairn {
namespace {

constexpr double kHeartbeatSeconds = 10;
constexpr int64_t kSecondsUntilLost = 120;
constexpr size_t kMaxStarts = 2000;

int64_t unix_time() {
  return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

bool is_whole_status(const Json& status) {
  if (!status.is_object()) return false;
  const Json starts = status.value("starts", Json());
  return status.value("id", Json()).is_string() && status.value("state", Json()).is_string() &&
         status.value("process", Json()).is_string() &&
         status.value("updated", Json()).is_number() && status.value("step", Json()).is_number() &&
         starts.is_array() && !starts.empty() &&
         std::ranges::all_of(starts, [](const Json& one) { return one.is_object(); });
}

}  // namespace

StatusFile::StatusFile(const Json& earlier, const Start& start,
                       std::function<void(const std::string&)> write)
    : write_(std::move(write)), first_step_(start.step) {
  std::random_device random;
  run_id_ = cat(std::hex, random(), random(), random(), random());
  Json starts = Json::array();
  Json error;
  if (start.continues && !earlier.is_null()) {
    if (!start.branches) earlier.at("id").get_to(run_id_);
    error = earlier.value("error", Json());
    starts = earlier.at("starts");
    if (!starts.back().contains("ended")) {
      starts.back().update(
          {{"ended", "lost"}, {"end_step", std::max(earlier.at("step"), Json(start.step))}});
    }
    if (starts.size() >= kMaxStarts) starts.erase(0);
  }
  starts.push_back({{"kind", start.kind},
                    {"step", start.step},
                    {"time", unix_time()},
                    {"host", host_name()},
                    {"ranks", start.ranks}});
  status_ = {{"id", run_id_},
             {"state", "running"},
             {"process", PeerProcess::describe_own()},
             {"updated", 0},
             {"step", start.step},
             {"last_step", start.last_step},
             {"saved_step", start.step},
             {"stopping", false},
             {"samples_per_s", nullptr},
             {"seconds_left", nullptr},
             {"best", start.best},
             {"error", error},
             {"starts", starts}};
  save();
  thread_ = std::jthread([this](const std::stop_token& stop) { beat(stop); });
}

void StatusFile::save(bool has_run_failed) {
  std::string text;
  {
    const std::scoped_lock lock(mutex_);
    status_["updated"] = unix_time();
    status_["stopping"] = stop_requested();
    text = json_text(status_) + "\n";
  }
  try {
    errand_.run([&] { write_(text); });
    has_failed_ = false;
  } catch (const Errand::Cancelled&) {
    return;
  } catch (const std::exception& error) {
    if (!std::exchange(has_failed_, true) && !has_run_failed) {
      log::warn(error.what(), "; `cairn status` may be out of date");
    }
  }
}

void StatusFile::beat(const std::stop_token& stop) {
  // The first comes sooner, so that a new run soon shows its speed.
  double due_s = 2;
  bool is_stopping = false;
  for (Stopwatch silent; sleep_unless_stopped(stop, 0.2);) {
    // A job that is to replace this one must hear of a stop at once.
    if (stop_requested() == is_stopping && silent.seconds() < due_s) continue;
    is_stopping = stop_requested();
    save();
    silent.restart();
    due_s = kHeartbeatSeconds;
  }
}

void StatusFile::note(const Json& event) {
  if (event.at("event") != "step") return;
  constexpr int64_t kRecentSteps = 20;
  const auto step = event.at("step").get<int64_t>();
  const auto rate = event.at("samples_per_s").get<double>();
  const std::scoped_lock lock(mutex_);
  Json& average = status_["samples_per_s"];
  const double before = average.is_null() ? rate : average.get<double>();
  average =
      before + (rate - before) / static_cast<double>(std::min(step - first_step_, kRecentSteps));
  status_["step"] = step;
  // It goes by this whole start, so that it counts validation and saving.
  status_["seconds_left"] = since_start_.seconds() / static_cast<double>(step - first_step_) *
                            (status_["last_step"].get<double>() - static_cast<double>(step));
}

void StatusFile::note_best(const Json& best) {
  const std::scoped_lock lock(mutex_);
  status_["best"] = best;
}

void StatusFile::note_saved(int64_t step) {
  const std::scoped_lock lock(mutex_);
  status_["saved_step"] = step;
}

void StatusFile::end(const std::string& state, const std::string& error) {
  constexpr size_t kMaxErrorLength = 2000;
  errand_.cancel_after(0);
  thread_ = std::jthread();
  errand_.cancel_after(seconds_to_spare(error.empty() ? kHeartbeatSeconds : 2));
  std::unique_lock lock(mutex_);
  status_["state"] = state;
  if (!error.empty()) status_["error"] = without_passwords(error).substr(0, kMaxErrorLength);
  const Json step = status_["step"];
  status_["starts"].back().update({{"ended", state}, {"end_step", step}});
  lock.unlock();
  // Storage that is down must not hold up the exit of a run that has failed for it.
  if (!has_failed_ || error.empty()) save(!error.empty());
  // No heartbeat follows, and without this state the run would count as lost.
  if (has_failed_ && error.empty()) save();
}

Json read_status(FileSystem& files, const Path& run) {
  constexpr uint64_t kMaxBytes = uint64_t{4} << 20U;
  if (!files.is_file(run / kStatusName)) return nullptr;
  Json status = parse_json(read_start(*files.open(run / kStatusName), kMaxBytes));
  if (!is_whole_status(status)) return nullptr;
  if (status.at("state") == "running" && (PeerProcess::is_gone(status.at("process")) ||
                                          status.at("updated") < unix_time() - kSecondsUntilLost)) {
    status["state"] = "lost";
  }
  return status;
}

}  // namespace cairn
