#include <algorithm>
#include <iostream>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/commands/commands.h"
#include "cairn/config/python_name.h"
#include "cairn/config/reader.h"
#include "cairn/core/log.h"
#include "cairn/core/temporary_files.h"
#include "cairn/launch/launcher.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"
#include "cairn/report/metrics_log.h"
#include "cairn/setup/load_config.h"

namespace cairn {
namespace {

struct StepRange {
  int64_t from = 0;
  int64_t to = 0;
};

StepRange choose_range(FileSystem& files, const ReplayRequest& request, const RunFolder& run,
                       const std::vector<int64_t>& kept) {
  const int64_t logged = last_logged_step(files, run.root() / kMetricsName);
  StepRange range{.to = request.to.value_or(kept.back())};
  if (request.from) {
    range.from = *request.from;
    if (range.from != 0 && !std::ranges::binary_search(kept, range.from)) {
      refuse("--from ", range.from, " is neither 0 nor the step of a checkpoint of ", run.root(),
             ", which has ", Json(kept));
    }
    const auto next = std::ranges::upper_bound(kept, range.from);
    range.to = request.to.value_or(next == kept.end() ? logged : *next);
  } else if (const auto end = std::ranges::lower_bound(kept, range.to); end != kept.begin()) {
    range.from = *std::prev(end);
  }
  if (range.to <= range.from || range.to > logged) {
    refuse("there is nothing to compare from step ", range.from, " to step ", range.to,
           ", in a run whose metrics end at step ", logged);
  }
  return range;
}

[[noreturn]] void fail_at_step(int64_t step, const std::string& difference) {
  fail("step ", step, " is the first that differs: ", difference);
}

/// Returns the number of events that it has compared.
int64_t compare_metrics(FileSystem& files, const Path& run, const Path& again, StepRange range,
                        bool lacks_last_validation) {
  const auto logged = read_results(files, run / kMetricsName, range.from + 1, range.to);
  auto replayed = read_results(files, again / kMetricsName, range.from + 1, range.to);
  // A stop may have come before the run's last validation.
  if (lacks_last_validation && !replayed.empty() && replayed.size() == logged.size() + 1 &&
      replayed.back().at("event") == "eval") {
    replayed.pop_back();
  }
  for (size_t i = 0; i < std::max(logged.size(), replayed.size()); ++i) {
    if (i == replayed.size()) fail_at_step(logged[i].at("step"), "the replay ended before it");
    const int64_t step = replayed[i].at("step");
    if (i == logged.size() || logged[i].at("step") != step ||
        logged[i].at("event") != replayed[i].at("event")) {
      fail_at_step(step, cat("the run's metrics lack its ", replayed[i].at("event"), " event"));
    }
    for (const auto& [name, value] : logged[i].items()) {
      const Json found = replayed[i].value(name, Json());
      if (name == "samples_per_s" || found == value) continue;
      fail_at_step(step, cat(name, " is ", value, " in the run and ", found, " in the replay"));
    }
  }
  return std::ranges::count(logged, "step", [](const Json& event) { return event.at("event"); });
}

void compare_checkpoints(const Checkpoint& saved, const Checkpoint& again) {
  std::vector<std::string> differing;
  for (const auto& [name, record] : saved.manifest.files) {
    // The two may have been hashed in different blocks, so their records cannot be compared.
    if (!find_damage(local_file_system(), again.path_of(name), record).empty()) {
      differing.push_back(name);
    }
  }
  for (const char* part : {"optimizer", "ema", "scaler"}) {
    if (again.manifest.scalars.value(part, Json()) != saved.manifest.scalars.value(part, Json())) {
      differing.push_back(cat("the counters of ", part));
    }
  }
  if (differing.empty()) return;
  fail_at_step(saved.step(),
               cat("the metrics are equal, but its checkpoint differs in ", join(differing, ", ")));
}

/// Trains from one checkpoint, or from the start, with the settings under which `next` was saved.
void train_again(FileSystem& files, const ReplayRequest& request, const Path& program,
                 const RunFolder& run, StepRange range, const Checkpoint& next,
                 const Path& folder) {
  const RunRecord& settings = next.manifest.run;
  Json config = settings.config;
  // The replay's own config would count as the user's, so it may name no program.
  Config usable = usable_config(files, next);
  expand_script_name(usable);
  config["model"]["name"] = usable.model.name;
  if (usable.model.script) config["model"]["script"] = *usable.model.script;
  apply_overrides(usable, request.overrides);
  require_named_if_code(usable);
  require_all_named(usable);
  config["trust"] = nullptr;
  write_file(files, folder / "run.yaml", json_text(config));
  std::vector<std::string> command{
      program,        "train",          "-c",         folder / "run.yaml", "--output",
      folder / "run", "--stop-at-step", cat(range.to)};
  const Layout& layout = settings.layout;
  if (range.from > 0) {
    const Checkpoint start = open_checkpoint(files, run.checkpoint_path(range.from));
    command.insert(command.end(), {"--resume", start.folder});
    if (start.manifest.run.config != settings.config || start.manifest.run.data != settings.data) {
      command.emplace_back("--allow-changes");
    }
  }
  std::vector<std::string> overrides{
      cat("threads=", layout.threads), cat("train.micro_batch=", layout.micro_batch),
      "train.time_limit_minutes=null", "checkpoint.every_steps=0",
      "checkpoint.every_minutes=0",    "checkpoint.keep=1",
      "log.tensorboard=false",         "log.mlflow_experiment=null"};
  overrides.insert(overrides.end(), request.overrides.begin(), request.overrides.end());
  for (const std::string& setting : overrides) command.insert(command.end(), {"--set", setting});

  LaunchOptions options;
  options.processes_per_node = request.ranks.value_or(static_cast<int>(layout.ranks));
  options.standalone = options.hides_output = true;
  log::info("replaying steps ", range.from + 1, " to ", range.to, " on ",
            counted(options.processes_per_node, "rank"));
  if (launch(options, command) != ExitCode::kDone) {
    throw Error(ExitCode::kInterrupted, "the replay was interrupted");
  }
}

}  // namespace

void replay(FileSystem& files, const ReplayRequest& request, const Path& program) {
  const CheckpointLocation location = locate_checkpoint(files, request.run);
  if (!location.run_folder || location.checkpoint) {
    refuse(request.run, " is a checkpoint; name its run folder, and its step with --from");
  }
  const RunFolder run(files, *location.run_folder);
  const std::vector<int64_t> kept = run.steps();
  if (kept.empty()) refuse(request.run, " has no checkpoint yet");
  const StepRange whole = choose_range(files, request, run, kept);

  // Each stretch begins at the run's own checkpoint, which the stretch before has shown right.
  for (int64_t from = whole.from; from < whole.to;) {
    const auto after = std::ranges::upper_bound(kept, from);
    const StepRange range{.from = from,
                          .to = after == kept.end() ? whole.to : std::min(*after, whole.to)};
    const Checkpoint next =
        open_verified_checkpoint(files, run.checkpoint_path(after == kept.end() ? from : *after));
    const TemporaryFolder folder("cairn-replay-");
    train_again(files, request, program, run, range, next, folder.path());

    const RunFolder again(files, folder.path() / "run");
    const bool is_last = range.to == last_logged_step(files, run.root() / kMetricsName);
    const int64_t steps = compare_metrics(files, run.root(), again.root(), range, is_last);
    const bool has_checkpoint = next.step() == range.to;
    if (has_checkpoint) {
      compare_checkpoints(next, open_checkpoint(files, again.checkpoint_path(range.to)));
    }
    std::cout << cat("equal: ", counted(steps, "logged step"), " up to step ", range.to,
                     has_checkpoint ? ", and its checkpoint" : ", which has no checkpoint", "\n")
              << std::flush;
    from = range.to;
  }
}

}  // namespace cairn
