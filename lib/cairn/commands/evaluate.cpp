#include "cairn/checkpoint/restore.h"
#include "cairn/commands/commands.h"
#include "cairn/core/log.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/setup/open_run.h"
#include "cairn/setup/rank_context.h"
#include "cairn/setup/splits.h"
#include "cairn/tasks/detection.h"
#include "cairn/tasks/tasks.h"
#include "cairn/train/validator.h"
#include "cairn/weights/settings.h"

namespace cairn {

Json evaluate(FileSystem& files, const EvalRequest& request, Gpus& gpus) {
  const SignalScope signals;
  become_rank();
  ProcessGroup group(read_dist_env(),
                     timeout_for_joining(files, {.config_file = {}, .overrides = request.overrides},
                                         request.path));
  log::set_rank(group.rank());
  const RunSetup setup = open_for_evaluation(files, group, request);
  const Config& config = setup.config;
  const Checkpoint& checkpoint = setup.checkpoint.value();

  const RankContext context = set_up_device(group, config, gpus, checkpoint);
  const Splits data = open_validation_split(files, group, config, checkpoint);
  audit_on_leader(files, group, *context.device, config, data, /*is_under_way=*/true);
  Model live(config, count_outputs(config, data.classes), context.device->where());
  restore_part(files, group, checkpoint, {.name = "model", .state = &live});
  std::optional<Ema> ema;
  if (config.ema.decay && checkpoint.has_file("ema.safetensors")) {
    ema.emplace(live, config.ema);
    restore_part(files, group, checkpoint, {.name = "ema", .state = &*ema});
  }

  const std::unique_ptr<Task> task =
      find_task(config).make(config, data.classes, context.device->where());
  Validator validator(config, group, *context.device, *task, *data.val);
  // The run's own batch size, on any number of ranks, gives the logged score to the last bit.
  validator.allocate_loader(checkpoint.manifest.run.layout.micro_batch);
  group.expect_progress();
  Json event = validator.run(checkpoint.step(), live, ema ? &*ema : nullptr);
  if (group.is_leader()) validator.add_details(event);
  for (const std::string& problem : gather_bad_images(group, *task)) log::warn(problem);
  group.shutdown();
  if (const auto& path = request.coco_results; path && group.is_leader()) {
    const bool of_ema = ema && is_best_by_ema(request.path, checkpoint);
    const Json results = coco_results(*task, validator.outputs(of_ema));
    make_lasting_folders(files, path->parent_path());
    replace_file(files, *path, json_text(results) + "\n");
    log::info("wrote the boxes of the ", of_ema ? "EMA" : "live", " weights to ", *path);
  }
  return group.is_leader() ? event : Json();
}

}  // namespace cairn
