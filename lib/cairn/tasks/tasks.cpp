#include "cairn/tasks/tasks.h"

#include <algorithm>
#include <deque>

#include "cairn/core/log.h"
#include "cairn/data/transforms/classification.h"
#include "cairn/models/architectures.h"

namespace cairn {
namespace {

std::deque<TaskFactory>& task_factories() {
  static std::deque all{classification_task(), autoencoder_task(), detection_task()};
  return all;
}

}  // namespace

void register_task(TaskFactory factory) {
  if (std::ranges::count(task_factories(), factory.name, &TaskFactory::name) > 0) {
    fail("there already is a task named ", in_quotes(factory.name));
  }
  task_factories().push_back(std::move(factory));
}

const TaskFactory& find_task(const Config& config) {
  // It comes last, because programs may have had a task of this name before Cairn did.
  static const TaskFactory kMultiLabel = multilabel_task();
  const auto& all = task_factories();
  if (config.task == kMultiLabel.name &&
      std::ranges::count(all, config.task, &TaskFactory::name) == 0) {
    refuse_unless_default(config, keys_of_others(all, kMultiLabel), "task: multilabel");
    return kMultiLabel;
  }
  const TaskFactory& found = find_named(all, config.task, config, "task");
  refuse_unless_default(config, {"data.label_separator"}, "task: " + found.name);
  refuse_unless_default(config, keys_of_others(task_factories(), found), "task: " + found.name);
  return found;
}

void require_model_for_task(const Config& config) {
  const std::string& wanted = architecture_named(config).task;
  if (!wanted.empty() && wanted != config.task && wanted != find_task(config).shares_models_with) {
    config.refuse_key("model.name", "is ", config.model.name, ", which is for task: ", wanted,
                      ", but the task is ", config.task);
  }
}

int64_t count_outputs(const Config& config, const ClassList& classes) {
  const TaskFactory& task = find_task(config);
  return task.num_outputs ? task.num_outputs(config, classes) : std::ssize(classes);
}

std::vector<std::string> image_keys() {
  return {"data.image_size",
          "data.crop_pct",
          "data.cache_side",
          "data.mean",
          "data.std",
          "augment.scale",
          "augment.ratio",
          "augment.padding",
          "augment.random_interpolation",
          "augment.color_jitter",
          "augment.rand_ops",
          "augment.rand_magnitude",
          "augment.rand_mstd",
          "augment.rand_increasing",
          "augment.vflip",
          "augment.erase"};
}

void resolve_image_task(Config& config, const Dataset* train) {
  const int64_t usual = find_architecture(config).default_image_size;
  resolve_image_settings(config, train != nullptr ? train->native_size().value_or(usual) : usual);
  if (train == nullptr) return;
  const AugmentConfig unset = Config().augment;
  if (config.augment.crop != "random_resized" &&
      (config.augment.scale != unset.scale || config.augment.ratio != unset.ratio)) {
    log::warn("augment.scale and augment.ratio have no effect, since augment.crop is ",
              config.augment.crop.value(), "; set it to random_resized");
  }
  if (config.augment.crop != "padded" && config.augment.padding != unset.padding) {
    log::warn("augment.padding has no effect, since augment.crop is ", config.augment.crop.value(),
              "; set it to padded");
  }
}

}  // namespace cairn
