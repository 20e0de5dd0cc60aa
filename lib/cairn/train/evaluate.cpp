#include "cairn/checkpoint/restore.h"
#include "cairn/core/log.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/train/commands.h"
#include "cairn/train/opening.h"
#include "cairn/train/splits.h"
#include "cairn/train/validator.h"

namespace cairn {

Json evaluate(FileSystem& files, const EvalRequest& request) {
  die_with_launcher();
  Group group(placement_from_environment());
  log::set_rank(group.rank());
  const Opening opening = open_for_evaluation(files, group, request);
  const Config& config = opening.config;
  const Checkpoint& checkpoint = opening.checkpoint.value();

  const Workplace work = set_up_device(group, config, checkpoint);
  const Splits data = open_validation_split(files, group, config,
                                            checkpoint.manifest.at("classes").get<ClassList>());
  const auto load = [&](const std::string& file) {
    Model model(config, std::ssize(data.classes), work.device->where());
    restore_tensors(files, group, checkpoint.folder / file, model.tensors());
    return model;
  };
  Model live = load("model.safetensors");
  std::optional<Model> ema;
  if (checkpoint.has_file("ema.safetensors")) ema = load("ema.safetensors");

  // The run's own batch size, on any number of ranks, gives the logged score to the last bit.
  const int64_t batch_size =
      config.train.micro_batch.value_or(saved_layout(checkpoint).value().micro_batch);
  const std::unique_ptr<Task> task = find_task(config).make(config, work.device->where());
  Validator validator(config, group, *work.device, *task, *data.val, batch_size);
  const Json event = validator.run(checkpoint.step(), live, ema ? &*ema : nullptr);
  group.leave();
  return group.is_leader() ? event : Json();
}

}  // namespace cairn
