#include <c10/util/ScopeExit.h>

#include "cairn/commands/commands.h"
#include "cairn/core/log.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/setup/handover.h"
#include "cairn/setup/holdout_guard.h"
#include "cairn/setup/resume_check.h"
#include "cairn/train/memory_plan.h"
#include "cairn/train/trainer.h"

namespace cairn {
namespace {

/// Opens the data, and checks that it and the run are what they were.
TrainingData open_checked_data(FileSystem& files, ProcessGroup& group, const TrainRequest& request,
                               const RunSetup& setup, RankContext& context) {
  const std::optional<Checkpoint>& checkpoint = setup.checkpoint;
  TrainingData opened = open_training_data(
      files, group, setup.config,
      {.folder = setup.config.output, .checkpoint = checkpoint ? &*checkpoint : nullptr});
  const Config& config = opened.config;
  Splits& data = opened.splits;
  if (checkpoint) {
    group.on_leader([&] {
      check_resume(*checkpoint, config, data, context.layout, request.allow_changes);
      if (!request.allow_changes) CallbackList::require_registered(*checkpoint);
    });
  }
  if (!checkpoint || checkpoint->manifest.run.data != data.identity) {
    audit_on_leader(files, group, *context.device, config, data, checkpoint.has_value());
  }
  if (config.data.val_split) {
    group.on_leader([&] { guard_holdout(files, config, data, checkpoint); });
  }
  return opened;
}

/// Runs the trainer, and from its end on lets nothing keep the process from exiting after a stop or
/// an error.
ExitCode run_to_exit(Trainer& trainer, std::optional<PromptExit>& exit) {
  try {
    const ExitCode code = trainer.run();
    if (stop_requested()) exit.emplace(Failure{.code = code, .message = ""});
    return code;
  } catch (const SharedOutOfMemory&) {
    throw;
  } catch (...) {
    exit.emplace(describe_failure(std::current_exception()));
    throw;
  }
}

}  // namespace

ExitCode train(FileSystem& files, const TrainRequest& request, Gpus& gpus) {
  // 1. Join on the CPU. Rank 0 locks the folder, chooses a checkpoint and reads the config.
  const SignalScope signals;
  std::optional<PromptExit> exit;
  become_rank();
  const double timeout_s = timeout_for_joining(files, request, request.resume_from);
  ProcessGroup group(read_dist_env(), timeout_s);
  log::set_rank(group.rank());
  RunSetup setup = open_run(files, group, request, timeout_s);

  // 2. Bind this rank's device, open the data, and take the folder from any job that still has it.
  RankContext context = set_up_device(group, setup.config, gpus, setup.checkpoint);
  TrainingData opened = open_checked_data(files, group, request, setup, context);
  while (!take_over_folder(files, group, setup)) {
    opened = {};
    setup = {};
    setup = open_run(files, group, request, timeout_s);
    follow_checkpoint(context, group, setup.config, setup.checkpoint);
    opened = open_checked_data(files, group, request, setup, context);
  }
  const Config& config = opened.config;
  Splits& data = opened.splits;
  group.all_or_none([&] { add_caches(files, group, config, data); });

  // 3. Train. The trainer has freed its memory by the time that a shortage is explained.
  MemoryTracker tracker(*context.device);
  bool is_under_way = setup.checkpoint.has_value();
  try {
    Trainer trainer({.files = files,
                     .group = group,
                     .request = request,
                     .setup = setup,
                     .config = config,
                     .data = data,
                     .context = context,
                     .tracker = tracker});
    if (setup.checkpoint) setup.checkpoint->download.reset();
    const auto note = c10::make_scope_exit([&] { is_under_way = trainer.is_under_way(); });
    const ExitCode code = run_to_exit(trainer, exit);
    group.shutdown();
    return code;
  } catch (const SharedOutOfMemory& oom) {
    explain_out_of_memory(oom, config, group, context, data, tracker, is_under_way);
  }
}

}  // namespace cairn
