#include <c10/util/ScopeExit.h>

#include "cairn/commands/commands.h"
#include "cairn/core/log.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/setup/holdout_guard.h"
#include "cairn/setup/resume_check.h"
#include "cairn/train/memory_plan.h"
#include "cairn/train/trainer.h"

namespace cairn {

ExitCode train(FileSystem& files, const TrainRequest& request, Gpus& gpus) {
  // 1. Join on the CPU. Rank 0 locks the folder, chooses a checkpoint and reads the config.
  const SignalScope signals;
  become_rank();
  const double timeout_s = timeout_for_joining(files, request, request.resume_from);
  ProcessGroup group(read_dist_env(), timeout_s);
  log::set_rank(group.rank());
  const RunSetup setup = open_run(files, group, request, timeout_s);
  const std::optional<Checkpoint>& checkpoint = setup.checkpoint;

  // 2. Bind this rank's device, and check that the data and the run are what they were.
  RankContext context = set_up_device(group, setup.config, gpus, checkpoint);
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
  group.all_or_none([&] { add_caches(files, group, config, data); });

  // 3. Train. The trainer has freed its memory by the time that a shortage is explained.
  MemoryTracker tracker(*context.device);
  bool is_under_way = checkpoint.has_value();
  try {
    Trainer trainer({.files = files,
                     .group = group,
                     .request = request,
                     .setup = setup,
                     .config = config,
                     .data = data,
                     .context = context,
                     .tracker = tracker});
    const auto note = c10::make_scope_exit([&] { is_under_way = trainer.is_under_way(); });
    const ExitCode code = trainer.run();
    group.shutdown();
    return code;
  } catch (const SharedOutOfMemory& oom) {
    explain_out_of_memory(oom, config, group, context, data, tracker, is_under_way);
  }
}

}  // namespace cairn
