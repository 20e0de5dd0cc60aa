#include "cairn/setup/open_run.h"

#include "cairn/config/reader.h"
#include "cairn/core/log.h"
#include "cairn/data/sources/formats.h"
#include "cairn/models/model_file.h"
#include "cairn/report/metrics_log.h"
#include "cairn/report/status_file.h"
#include "cairn/setup/handover.h"
#include "cairn/setup/restart_guard.h"
#include "cairn/setup/staging.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// An output on the command line comes first, then the run that is being resumed, then the
/// config's.
Path choose_output(FileSystem& files, const TrainRequest& request, const CheckpointLocation& source,
                   const std::optional<Config>& from_file) {
  Config overridden;
  apply_overrides(overridden, request.overrides);
  if (overridden.is_set("output")) return overridden.output;
  if (source.run_folder) return *source.run_folder;
  if (from_file) return from_file->output;
  if (source.checkpoint) return open_checkpoint(files, *source.checkpoint).config().output;
  return absolute_path(overridden.output);
}

StartFacts gather_facts(FileSystem& files, const TrainRequest& request,
                        const CheckpointLocation& source, const RunFolder& output,
                        const RestartGuard& guard) {
  using enum StartFacts::Source;
  StartFacts facts{.resume = request.resume,
                   .source_is_output = files.exists(output.root()) &&
                                       source.run_folder == files.resolve(output.root()),
                   .output_has_checkpoints = !output.steps().empty() || output.pending_rollback(),
                   .is_restart = guard.is_restart(output),
                   .has_begun = guard.has_begun(output)};
  if (source.checkpoint) {
    facts.source = kCheckpoint;
  } else if (source.run_folder) {
    facts.source =
        RunFolder(files, *source.run_folder).steps().empty() ? kEmptyRunFolder : kRunFolder;
  }
  return facts;
}

std::optional<Checkpoint> choose_checkpoint(FileSystem& files, StartKind kind,
                                            const RunFolder& output,
                                            const CheckpointLocation& source,
                                            const Verifier& verify) {
  if (kind == StartKind::kFresh) return std::nullopt;
  if (kind == StartKind::kResume || kind == StartKind::kRestart) {
    return output.newest_intact(verify);
  }
  return source.checkpoint ? verify(*source.checkpoint)
                           : RunFolder(files, source.run_folder.value()).newest_intact(verify);
}

CheckpointLocation locate_source(FileSystem& files, const TrainRequest& request,
                                 const RestartGuard& guard) {
  if (!request.resume_from) return {};
  // Since its first start, this job may have pruned or moved the checkpoint that it was given.
  const Path& path = *request.resume_from;
  const RunFolder run(files, path.parent_path().parent_path());
  const bool was_used = step_of_name(path.stem()) && !files.exists(path) &&
                        files.exists(run.root()) &&
                        guard.is_restart(RunFolder(files, files.resolve(run.root())));
  return locate_checkpoint(files, was_used ? run.root() : path);
}

/// Points `model.script` at the run's own copy, if the file that it names is gone. TorchScript is
/// a program, which only the user may name.
void use_kept_model_file(FileSystem& files, const RunFolder& run, Config& config) {
  if (config.model.name != kExportedName || !config.model.script ||
      files.exists(*config.model.script)) {
    return;
  }
  const auto newest = run.newest_intact(kManifestName);
  if (!newest || newest->config().model.name != config.model.name) return;
  const Path kept = kept_model_file(run.root(), newest->config());
  if (files.is_file(kept)) config.model.script = kept;
}

/// For a folder without checkpoints. It refuses one whose metrics are of a run that had some.
void require_no_lost_run(FileSystem& files, const Path& run) {
  const Path metrics = run / kMetricsName;
  if (!files.is_file(metrics)) return;
  Json saved = 0;
  if (const Json status = read_status(files, run); !status.is_null()) {
    const bool has_ended_well = status.at("state") == "stopped" || status.at("state") == "finished";
    saved = has_ended_well
                ? status.at("step")
                : status.value("saved_step", status.at("starts").back().value("step", saved));
  }
  // In a bucket, that event means only that the checkpoint was staged.
  if (!is_bucket_path(run)) {
    for_each_event(files, metrics, [&saved](const Json& event) {
      if (event.at("event") == "checkpoint") saved = event.at("step");
    });
  }
  if (saved.is_number() && saved > 0) {
    refuse(run, " has the metrics of a run that had saved step ", saved,
           ", but its checkpoints are gone; ",
           "restore them, choose another --output, or remove the folder to start again");
  }
}

RunSetup open_on_leader(FileSystem& files, const TrainRequest& request, const RestartGuard& guard,
                        double timeout_s, const Verifier& verify) {
  std::optional<Config> config;
  if (request.config_file) config = read_given_config(files, request);
  CheckpointLocation source = locate_source(files, request, guard);
  auto folder = std::make_unique<RunFolder>(files, choose_output(files, request, source, config));
  if (config) {
    if (request.resume || guard.is_restart(*folder)) {
      use_kept_model_file(files, RunFolder(files, source.run_folder.value_or(folder->root())),
                          *config);
    }
    config = finish_config(std::move(*config), {}, request.config_file.value_or(""));
  }
  guard.require_folder(files, *folder);
  const std::string job = guard.job_in(*folder);
  const auto choose_kind = [&] {
    return choose_start_kind(gather_facts(files, request, source, *folder, guard));
  };

  // Locking creates the folder, so a new run's config is checked first.
  if (!config && choose_kind() == StartKind::kFresh) config = load_config(files, request);
  // The rank 0 of before may be on a node that has not yet noticed the failure. Even one that was
  // killed holds its lock until the system has freed its memory.
  constexpr double kTeardownSeconds = 2;
  folder->lock(guard.is_restart(*folder) ? timeout_s / 2 : kTeardownSeconds);
  if (!folder->storage().has_shared_locks()) wait_for_stopping_job(files, folder->root());
  upload_left_checkpoints(files, *folder);
  const std::vector<int64_t> steps = folder->steps();
  StartKind kind = choose_kind();
  if (steps.empty() && !folder->pending_rollback()) require_no_lost_run(files, folder->root());
  if (kind == StartKind::kRefused) {
    refuse(folder->root(), " already holds checkpoints; continue that run with --resume",
           request.resume ? " and no path" : "", ", or choose another --output");
  }
  if (const auto target = folder->pending_rollback(); target && kind != StartKind::kRollback) {
    log::warn("finishing the rollback to ", *target, ", which was interrupted");
    kind = StartKind::kRollback;
    source.checkpoint = target;
  }
  std::optional<Checkpoint> checkpoint = choose_checkpoint(files, kind, *folder, source, verify);
  if (!config) {
    config = finish_config(usable_config(files, checkpoint.value()), request.overrides,
                           checkpoint.value().folder);
  }
  config->output = folder->root();
  const bool is_requeued = request.resume || guard.is_restart(*folder);
  return {.kind = kind,
          .config = resolve_for_run(files, std::move(*config), checkpoint),
          .checkpoint = std::move(checkpoint),
          .folder = std::move(folder),
          .job = job,
          .is_requeued = is_requeued,
          .newest_step_seen = steps.empty() ? 0 : steps.back()};
}

/// Runs `open` on rank 0 and gives its outcome, or its error, to all.
RunSetup open_and_broadcast(FileSystem& files, ProcessGroup& group,
                            const std::function<RunSetup(const Verifier&)>& open) {
  RunSetup setup;
  Json shared;
  const auto download = verify_together(files, group, [&](const Verifier& verify) {
    setup = open(verify);
    shared = {{"kind", setup.kind},
              {"config", config_to_json(setup.config)},
              {"origins", setup.config.origins}};
    if (setup.checkpoint) {
      shared["folder"] = setup.checkpoint->folder.string();
      shared["manifest"] = setup.checkpoint->manifest;
      shared["sharers"] = setup.checkpoint->sharers;
    }
  });
  shared = group.broadcast(shared);
  if (group.is_leader()) return setup;
  shared.at("kind").get_to(setup.kind);
  setup.config = config_from_json(shared.at("config"), "");
  shared.at("origins").get_to(setup.config.origins);
  if (shared.contains("manifest")) {
    setup.checkpoint = {.folder = shared.at("folder").get<std::string>(),
                        .manifest = shared.at("manifest"),
                        .download = download,
                        .sharers = shared.at("sharers")};
  }
  return setup;
}

}  // namespace

double timeout_for_joining(FileSystem& files, const ConfigSource& source,
                           const std::optional<Path>& run) {
  Config config;
  // Other nodes need not have the files, and rank 0 reports what is wrong once all can hear it.
  const auto if_possible = [](const auto& read) {
    try {
      read();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  };
  if_possible([&] { apply_overrides(config, source.overrides); });
  if (config.is_set("dist.timeout_s")) return config.dist.timeout_s;
  if_possible([&] {
    if (source.config_file) {
      config = read_config(files, *source.config_file);
      return;
    }
    const CheckpointLocation location = locate_checkpoint(files, run.value_or(config.output));
    const RunFolder folder(files, location.run_folder.value_or(""));
    const std::vector<int64_t> steps = folder.steps();
    config = open_checkpoint(files, location.checkpoint.value_or(
                                        folder.checkpoint_path(steps.empty() ? 0 : steps.back())))
                 .config();
  });
  return config.dist.timeout_s;
}

RunSetup open_run(FileSystem& files, ProcessGroup& group, const TrainRequest& request,
                  double timeout_s) {
  const RestartGuard guard(group);
  RunSetup setup = open_and_broadcast(files, group, [&](const Verifier& verify) {
    return open_on_leader(files, request, guard, timeout_s, verify);
  });
  compare_nodes(files, group, setup.config.output);
  if (setup.checkpoint) {
    const size_t readers = setup.checkpoint->sharers.size();
    log::info("run: ", setup.config.output, ", resuming from ", setup.checkpoint->folder,
              readers > 1 ? cat(", read by ", readers, " ranks") : "");
  } else {
    const bool looked = request.resume || group.env().restart_count > 0;
    log::info("run: ", setup.config.output, looked ? ", no checkpoint yet" : "",
              ", starting at step 0");
  }
  return setup;
}

RunSetup open_for_evaluation(FileSystem& files, ProcessGroup& group, const EvalRequest& request) {
  return open_and_broadcast(files, group, [&](const Verifier& verify) {
    Checkpoint checkpoint = find_checkpoint(files, request.path, verify);
    Config config = finish_config(usable_config(files, checkpoint),
                                  on_this_machine(request.overrides), checkpoint.folder);
    // How the run's own tables were laid out says nothing of other data, unless that is a table
    // too.
    if (const auto& other = config.data.val;
        other && other != checkpoint.config().data.val && checkpoint.config().data.delimiter) {
      std::vector<std::string> overrides{"data.delimiter=null", "data.val_rows=auto"};
      if (!csv_format().matches(
              configured_source(files, config, Split::kValidation, Labels::kClass))) {
        overrides.insert(overrides.end(), {"data.image_column=null", "data.label_column=null"});
      }
      overrides.insert(overrides.end(), request.overrides.begin(), request.overrides.end());
      apply_overrides(config, overrides);
    }
    log::info("checkpoint: ", checkpoint.folder);
    return RunSetup{.kind = StartKind::kResume,
                    .config = std::move(config),
                    .checkpoint = std::move(checkpoint),
                    .folder = {}};
  });
}

}  // namespace cairn
