#include "cairn/setup/staging.h"

#include <algorithm>
#include <ranges>

#include "cairn/core/hash.h"
#include "cairn/core/log.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/report/metrics_log.h"
#include "cairn/report/status_file.h"

namespace cairn {
namespace {

constexpr const char* kOwnerName = "owner.json";

std::string staging_prefix(const RunFolder& run) {
  return cat("cairn-staged-", hash_hex(run.root().native()), "-");
}

std::vector<Checkpoint> whole_checkpoints_in(FileSystem& files, const Path& staging) {
  std::vector<Checkpoint> found;
  for (const std::string& name : files.folders_with(staging, kManifestName)) {
    try {
      found.push_back(open_verified_checkpoint(files, staging / name));
    } catch (const DamageError& damage) {
      log::warn("passing over a staged checkpoint: ", damage.what());
    }
  }
  std::ranges::sort(found, {}, &Checkpoint::step);
  return found;
}

/// Whether the bucket's run is the one that staged the checkpoint, and has not gone another way
/// since.
bool is_same_history(FileSystem& files, const RunFolder& run, const Json& owner,
                     const Checkpoint& staged, const std::optional<Checkpoint>& newest) {
  if (!owner.is_object()) return false;
  const std::string mark = run.claim().read_mark();
  if (mark == owner.value("mark", "-")) return true;
  const Json status = read_status(files, run.root());
  if (status.is_null() || status.at("id") != owner.value("id", "") || run.pending_rollback()) {
    return false;
  }
  const bool was_rolled_back =
      std::ranges::any_of(status.at("starts"), [&owner](const Json& start) {
        return start.value("kind", "") == "rollback" &&
               start.value("time", Json()) > owner.value("time", Json());
      });
  return !was_rolled_back && (!newest || newest->manifest.run.config == staged.manifest.run.config);
}

/// Adds the events up to the checkpoint to the bucket's logs, as far as those lack them.
void complete_logs(FileSystem& files, const RunFolder& run, const Path& staging,
                   const Checkpoint& checkpoint) {
  const int64_t logged =
      std::min(last_logged_step(files, run.root() / kMetricsName), checkpoint.step());
  bool has_scores = false;
  for_each_event(files, staging / kMetricsName, [&](const Json& event) {
    has_scores = has_scores || (event.at("event") == "eval" && event.at("step") == logged);
  });
  const Config config = checkpoint.config();
  const auto sinks = make_file_sinks({.files = files,
                                      .config = config,
                                      .folder = run.root(),
                                      .step = logged,
                                      .repeats_validation = has_scores});
  for_each_event(files, staging / kMetricsName, [&](const Json& event) {
    const auto step = event.at("step").get<int64_t>();
    if (step > checkpoint.step() || step < logged ||
        (step == logged && event.at("event") != "eval")) {
      return;
    }
    for (const auto& sink : sinks) sink->write(event);
  });
  for (const auto& sink : sinks) sink->sync();
}

void upload_from(FileSystem& files, RunFolder& run, const Path& staging) {
  constexpr uint64_t kMaxOwnerBytes = 4096;
  const std::vector<Checkpoint> staged = whole_checkpoints_in(files, staging);
  if (staged.empty()) return;
  const std::vector<int64_t> steps = run.steps();
  std::optional<Checkpoint> newest;
  refusal_of([&] { newest = run.newest_intact(kManifestName); });
  const Json owner = parse_json(read_file(files, staging / kOwnerName, kMaxOwnerBytes));
  if (!is_same_history(files, run, owner, staged.back(), newest)) return;
  const bool is_ahead = !newest || staged.back().step() > newest->step();
  const auto best = (is_ahead ? staged.back() : newest.value()).manifest.progress().best;
  std::vector<const Checkpoint*> wanted;
  for (const Checkpoint& one : std::views::reverse(staged)) {
    const bool is_best =
        best && best->step == one.step() && !std::ranges::binary_search(steps, one.step());
    if (is_best || (is_ahead && &one == &staged.back())) wanted.push_back(&one);
  }
  if (wanted.empty()) return;

  catch_stop_signals();
  const std::string job = Claim::job_of(owner.value("mark", ""));
  run.claim().take(job == Claim::job_of(run.claim().read_mark()) ? job : "");
  Json renewed = owner;
  renewed["mark"] = run.claim().own_mark();  // This start may be cut short too.
  replace_file(files, staging / kOwnerName, json_text(renewed));
  if (is_ahead) complete_logs(files, run, staging, staged.back());
  for (const Checkpoint* checkpoint : wanted) {
    run.adopt(*checkpoint);
    log::info("uploaded ", run.checkpoint_path(checkpoint->step()),
              ", which an earlier start had staged");
  }
  become_rank();
  if (stop_requested()) {
    throw Error(ExitCode::kInterrupted, "stopped after uploading what was staged");
  }
}

}  // namespace

StagingFolder::StagingFolder(FileSystem& files, const RunFolder& run, const std::string& run_id)
    : folder_(staging_prefix(run)) {
  const auto now = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
  write_file(files, path() / kOwnerName,
             json_text({{"mark", run.claim().own_mark()}, {"id", run_id}, {"time", now}}));
}

void upload_left_checkpoints(FileSystem& files, RunFolder& run) {
  if (!is_bucket_path(run.root())) return;
  for (const Path& staging : TemporaryFolder::abandoned(staging_prefix(run))) {
    upload_from(files, run, staging);
    files.remove(staging);
  }
}

}  // namespace cairn
