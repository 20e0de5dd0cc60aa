#include "cairn/checkpoint/run_folder.h"
#include "cairn/commands/commands.h"
#include "cairn/core/file_parts.h"
#include "cairn/report/metrics_log.h"
#include "cairn/report/status_file.h"

namespace cairn {
namespace {

/// Returns the last `step` event near the end of the log, or null.
Json last_step_event(FileSystem& files, const Path& log) {
  constexpr uint64_t kTailBytes = uint64_t{1} << 18U;
  const auto file = open_parts(files, log);
  std::string tail(std::min(file->size(), kTailBytes), '\0');
  file->read(file->size() - tail.size(), tail);
  Json last;
  std::istringstream lines(tail);
  for (std::string line; std::getline(lines, line);) {
    Json event = parse_json(line);
    if (event.contains("samples_per_s") && event.value("step", Json()).is_number()) {
      last = std::move(event);
    }
  }
  return last;
}

/// Where the status file is missing or damaged, the newest checkpoint must tell.
Json status_by_checkpoint(const Checkpoint& newest, const Json& logged) {
  const SavedProgress progress = newest.manifest.progress();
  const char* state = progress.step >= progress.last_step ? "finished" : "stopped";
  if (!logged.is_null() && logged.at("step") > newest.step()) state = "lost";
  return {{"state", state},
          {"step", newest.step()},
          {"last_step", progress.last_step},
          {"best", json_or_null(progress.best)}};
}

}  // namespace

std::vector<Path> runs_at(FileSystem& files, const Path& path) {
  const auto is_run = [&files](const Path& folder) {
    return files.exists(folder / kStatusName) || files.exists(folder / kCheckpointsName);
  };
  std::vector<Path> runs;
  if (files.is_folder(path) && !is_run(path)) {
    for (const auto& [name, info] : files.entries(path)) {
      if (info.kind == FileInfo::Kind::kFolder && is_run(path / name)) runs.push_back(path / name);
    }
  }
  return runs.empty() ? std::vector{path} : runs;
}

Json run_status(FileSystem& files, const Path& run) {
  const std::vector<int64_t> saved = RunFolder(files, run).steps();
  const Json logged = last_step_event(files, run / kMetricsName);
  Json status = read_status(files, run);
  if (status.is_null()) {
    if (saved.empty()) refuse(run, " is not a run folder: it has no status and no checkpoint");
    status = status_by_checkpoint(find_checkpoint(files, run, kManifestName), logged);
  }
  // On a disk, the log is ahead of the status file.
  if (!logged.is_null() && logged.at("step") > status.at("step")) {
    status["step"] = logged.at("step");
    if (status["samples_per_s"].is_null()) status["samples_per_s"] = logged.at("samples_per_s");
  }
  if (status.at("state") == "finished") status["seconds_left"] = 0;
  if (status.at("state") == "lost" || status.at("state") == "failed") {
    status["seconds_left"] = nullptr;
  }
  Json answer = {{"run", run.string()}};
  for (const char* field : {"state", "step", "last_step", "samples_per_s", "seconds_left", "best",
                            "error", "updated"}) {
    answer[field] = status[field];
  }
  answer["saved_step"] = saved.empty() ? Json() : Json(saved.back());
  return answer;
}

}  // namespace cairn
