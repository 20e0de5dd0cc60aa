#include "cairn/train/train_state.h"

#include <cmath>

#include "cairn/checkpoint/restore.h"
#include "cairn/checkpoint/state_hash.h"
#include "cairn/core/hash.h"
#include "cairn/core/log.h"
#include "cairn/optim/optimizers.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/load.h"
#include "cairn/weights/settings.h"

namespace cairn {

TrainState::TrainState(const Config& config, const Splits& data, at::Device device, int64_t ranks,
                       ProcessGroup* shards_over)
    : model(config, count_outputs(config, data.classes), device),
      journal(model.table()),
      gradients(model.table(), ranks),
      callbacks(config),
      progress(data.train->size(), config.train.global_batch, config.total_epochs(),
               config.train.max_steps) {
  if (shards_over != nullptr) {
    model.assign_owners(shards_over->rank(), ranks);
    exchange.emplace(model.table(), gradients, *shards_over);
  }
  optimizer = make_optimizer(model, config);
  if (config.ema.decay) ema.emplace(model, config.ema);
  updater = make_updater(model, gradients, *optimizer, ema ? &*ema : nullptr);
  if (config.train.precision == "fp16") scaler.emplace(config.scaler);
}

void TrainState::follow_owners() {
  updater.reset();
  optimizer->follow_owners();
  if (ema) ema->follow_owners();
  updater = make_updater(model, gradients, *optimizer, ema ? &*ema : nullptr);
}

void TrainState::shard(ProcessGroup& group, int64_t ranks) {
  model.assign_owners(group.rank(), ranks);
  follow_owners();
  exchange.emplace(model.table(), gradients, group);
}

void TrainState::make_whole() {
  exchange.reset();
  model.assign_owners(0, 1);
  follow_owners();
}

void TrainState::require_equal_weights(ProcessGroup& group, const at::Tensor& checksums) {
  const at::Tensor host = checksums.cpu();
  const std::string odd =
      find_disagreement(group, hash_hex({bytes_of(host).data(), host.nbytes()}));
  if (odd.empty()) return;
  is_consistent = false;
  fail("step ", progress.step(), " was not saved, because ", odd, kAdviceOnDisagreement);
}

void TrainState::swap_ema(ProcessGroup& group) {
  if (exchange) require_equal_weights(group, exchange->checksums());
  ema.value().swap_with_live();
  if (exchange) exchange->share();
}

StateList TrainState::parts() {
  StateList list{{.name = "model", .state = &model},
                 {.name = "optimizer", .state = optimizer.get()}};
  if (ema) list.push_back({.name = "ema", .state = &*ema});
  if (scaler) list.push_back({.name = "scaler", .state = &*scaler});
  list.push_back({.name = CallbackList::kPartName, .state = &callbacks});
  list.push_back({.name = Manifest::kProgress, .state = &progress});
  list.push_back({.name = Manifest::kLossTrend, .state = &loss_trend});
  return list;
}

void TrainState::initialise(FileSystem& files, ProcessGroup& group, const Config& config,
                            const Task& task, const Splits& data) {
  if (config.model.weights) {
    const std::string& source = *config.model.weights;
    HeadClasses head;
    group.on_leader([&] {
      head = {.theirs = classes_of_weights(files, source),
              .ours = data.classes,
              .prefix = model.class_module() + "."};
    });
    load_weights(files, group, config, model, model.head() + ".", head);
    log::info("weights: from ", source, config.model.weights_ema ? ", its EMA" : "");
  } else {
    // The seed gives the same draws everywhere, but processors may round them differently.
    broadcast_tensors(group, model.tensors());
    log::info("weights: ", config.model.script ? "from " + *config.model.script
                                               : cat("random, from seed ", config.seed));
  }
  group.on_leader([&] { task.fit_model(model, *data.train); });
  broadcast_tensors(group, model.buffers());
  if (ema) ema->copy_live();
}

void TrainState::restore(FileSystem& files, ProcessGroup& group, const Checkpoint& checkpoint) {
  std::vector<std::string> restored;
  for (const StatePart& part : parts()) {
    if (restore_part(files, group, checkpoint, part)) {
      if (part.state != &loss_trend) restored.push_back(part.name);
    } else if (ema && part.state == &*ema) {
      ema->copy_live();  // This resume turned it on.
    }
  }
  optimizer->check_strides();
  log::info("restore: ", join(restored, ", "), " of step ", progress.step());
}

}  // namespace cairn
