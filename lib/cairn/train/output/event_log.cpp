#include "cairn/train/output/event_log.h"

#include <algorithm>
#include <map>

#include "cairn/core/log.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/report/metrics_log.h"
#include "cairn/train/output/prepare_folder.h"

namespace cairn {

SinkContext EventLog::context_at(int64_t step, bool repeats_validation) const {
  return {.files = files_,
          .config = config_,
          .folder = folder_->root(),
          .step = step,
          .repeats_validation = repeats_validation,
          .last_step = progress_.last_step(),
          .can_append = storage_.appends,
          .run_id = run_id()};
}

void EventLog::open(const RunSetup& setup, int64_t ranks) {
  folder_ = setup.folder.get();
  open_status(setup, ranks);
  sinks_ = make_metric_sinks(context_at(progress_.step(), progress_.validation_pending()));
  // A survivor must not find the steps of an earlier start there, which may have been wrong.
  if (!is_live()) sync();
}

void EventLog::open_status(const RunSetup& setup, int64_t ranks) {
  const std::map<StartKind, std::string> kinds{{StartKind::kFresh, "start"},
                                               {StartKind::kRollback, "rollback"},
                                               {StartKind::kRestart, "restart"}};
  const bool branches = setup.kind == StartKind::kCopy;
  const auto before = branches ? run_folder_of(files_, setup.checkpoint.value()) : folder_->root();
  status_.emplace(
      before ? read_status(files_, *before) : Json(),
      StatusFile::Start{.kind = kinds.contains(setup.kind) ? kinds.at(setup.kind) : "resume",
                        .step = progress_.step(),
                        .last_step = progress_.last_step(),
                        .ranks = ranks,
                        .continues = setup.kind != StartKind::kFresh || setup.is_requeued,
                        .branches = branches,
                        .best = json_or_null(progress_.best())},
      [this](const std::string& text) {
        folder_->claim().require();
        // A bucket refuses the write if the file changes after it was opened, so the second check
        // stops a job that froze after the first and has since been replaced.
        replace_file(files_, folder_->root() / kStatusName, [&](WritableFile& file) {
          folder_->claim().require();
          file.append(text);
        });
      });
}

void EventLog::reopen(const RunFolder& folder) {
  const Path metrics = folder.root() / kMetricsName;
  const int64_t logged = std::min(last_logged_step(files_, metrics), progress_.step());
  const Json& oldest = recent_.front();
  if (oldest.at("step") > logged + (oldest.at("event") == "step" ? 1 : 0)) {
    fail(metrics, " ends at step ", logged, ", and would be left with a gap");
  }
  // The validation of the last logged step may be half written, so it is written again.
  const auto first = std::ranges::find_if(recent_, [logged](const Json& event) {
    return event.at("step") > logged || (event.at("step") == logged && event.at("event") == "eval");
  });
  folder_ = &folder;
  sinks_ =
      make_file_sinks(context_at(logged, first != recent_.end() && first->at("step") == logged));
  std::for_each(first, recent_.end(), [this](const Json& event) { write(event); });
}

void EventLog::write(const Json& event) {
  for (const auto& sink : sinks_) sink->write(event);
  if (copy_) copy_->write(event);
  if (status_) status_->note(event);
  if (folder_ != nullptr || (event.at("event") != "step" && event.at("event") != "eval")) return;
  recent_.push_back(event);
  const size_t most = is_live() ? 1000 : 20'000;
  if (recent_.size() > most) recent_.pop_front();
}

void EventLog::write_picture(const std::string& name, const std::string& png) {
  for (const auto& sink : sinks_) sink->write_picture(progress_.step(), name, png);
}

void EventLog::copy_to(const Path& file) {
  copy_ = std::make_unique<MetricsLog>(files_, file, 0);
}

void EventLog::sync_copy() {
  copy_->sync();
}

void EventLog::note_saved(int64_t step) {
  if (status_) status_->note_saved(step);
}

void EventLog::note_best() {
  if (status_) status_->note_best(json_or_null(progress_.best()));
}

void EventLog::end(const std::string& state, const std::string& error) {
  for (const auto& sink : sinks_) sink->end(state);
  if (status_) status_->end(state, error);
}

void EventLog::sync() {
  folder_->claim().require();
  for (const auto& sink : sinks_) sink->sync();
}

void EventLog::sync_last_events() {
  if (sinks_.empty() || is_live()) return;
  const char* const consequence = "the logs end before the last save's event";
  Errand errand;
  errand.cancel_after(seconds_to_spare(30));
  try {
    errand.run([&] { warn_if_it_fails([this] { sync(); }, consequence); });
  } catch (const Errand::Cancelled& error) {
    log::warn(error.what(), "; ", consequence);
  }
}

}  // namespace cairn
