#include "cairn/setup/load_config.h"

#include "cairn/checkpoint/run_folder.h"
#include "cairn/config/key.h"
#include "cairn/config/reader.h"
#include "cairn/data/sampler.h"
#include "cairn/data/sources/source_description.h"
#include "cairn/dist/batch_plan.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"
#include "cairn/optim/optimizers.h"
#include "cairn/optim/schedule.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/settings.h"

namespace cairn {
namespace {

/// What `auto` had made of the image size follows a new size, unless the user has set it.
void release_derived_keys(Config& config, const Config& saved) {
  if (!find_task(saved).resolve || !config.data.image_size ||
      (config.data.image_size == saved.data.image_size &&
       config.data.more_image_size == saved.data.more_image_size)) {
    return;
  }
  Config blank = saved;
  blank.data.crop_pct.reset();
  blank.data.cache_side.reset();
  blank.augment.crop.reset();
  blank.data.cache = saved.data.cache_side ? std::optional("") : std::nullopt;
  Config before = blank;
  blank.data.image_size = config.data.image_size;
  blank.data.more_image_size = config.data.more_image_size;
  find_task(saved).resolve(before, nullptr);
  find_task(saved).resolve(blank, nullptr);
  const auto follow = [&](const std::string& key, const auto& member) {
    const bool is_given = config.is_set(key) &&
                          (!saved.is_set(key) || config.origins.at(key) != saved.origins.at(key));
    if (!is_given && member(saved) == member(before)) member(config) = member(blank);
  };
  follow("data.crop_pct", [](auto& one) -> auto& { return one.data.crop_pct; });
  follow("data.cache_side", [](auto& one) -> auto& { return one.data.cache_side; });
  follow("augment.crop", [](auto& one) -> auto& { return one.augment.crop; });
}

void keep_what_the_data_gave(Config& config, const Config& saved) {
  if (config.data.normalise == "measured" && saved.data.normalise == "measured") {
    config.data.mean = saved.data.mean;
    config.data.std = saved.data.std;
  }
  if (!find_task(saved).usual_run) return;
  if (!config.is_set("train.global_batch")) config.train.global_batch = saved.train.global_batch;
  if (!config.is_set("train.epochs")) config.train.epochs = saved.train.epochs;
}

}  // namespace

Config read_given_config(FileSystem& files, const ConfigSource& source) {
  Config config = source.config_file ? read_config(files, *source.config_file) : Config();
  apply_overrides(config, source.overrides);
  // A data.yaml names its validation data too, which counts unless the user has said otherwise.
  DataConfig& data = config.data;
  if (!config.is_set("data.val") && !data.val_split && data.more_train.empty() &&
      describes_validation(files, config, data.train)) {
    data.val = data.train;
  }
  expand_script_name(config);
  return config;
}

Config load_config(FileSystem& files, const ConfigSource& source) {
  return finish_config(read_given_config(files, source), {},
                       source.config_file.value_or("with no -c FILE and no checkpoint"));
}

Config finish_config(Config config, const std::vector<std::string>& overrides,
                     const std::string& source) {
  apply_overrides(config, overrides);
  validate(config, source);
  expand_script_name(config);
  resolve_optimizer_settings(config);
  resolve_task_and_model(config);
  if (find_task(config).labels != Labels::kClass && config.data.sampler == "balanced") {
    config.refuse_key("data.sampler", "is balanced, which needs one class for each image");
  }
  find_sampler(config);
  schedule_options(config);
  config.output = absolute_path(config.output);
  return config;
}

std::vector<std::string> on_this_machine(const std::vector<std::string>& overrides) {
  std::vector<std::string> all{"device=auto", "device_map=null", "dist.backend=auto",
                               "memory.limit=null", "memory.limit_by_rank=null"};
  all.insert(all.end(), overrides.begin(), overrides.end());
  return all;
}

Config resolve_for_run(FileSystem& files, Config config,
                       const std::optional<Checkpoint>& checkpoint) {
  if (checkpoint) {
    const Config saved = checkpoint->config();
    // A resume needs no weights, which may be out of reach by now.
    if (saved.model.weights || config.model.script) {
      take_settings_from(config, saved, checkpoint->folder);
    }
    identify_weights(files, config, &saved);
    keep_optimizer_settings(config, saved);
    resolve_sticky_keys(config, saved);
    keep_what_the_data_gave(config, saved);
    release_derived_keys(config, saved);
  } else {
    take_settings_of_weights(files, config);
    identify_weights(files, config, nullptr);
  }
  return resolve_defaults(std::move(config));
}

Config resolve_defaults(Config config) {
  if (!config.train.reproducible && !config.train.deterministic) {
    config.train.reproducible = "same-layout";
  }
  resolve_sticky_keys(config);
  return config;
}

void take_usual_run(Config& config, int64_t samples) {
  const auto& usual = find_task(config).usual_run;
  if (!usual) return;
  TrainConfig& train = config.train;
  if (!config.is_set("train.global_batch")) {
    train.global_batch = std::min(usual->global_batch, samples);
  }
  if (config.is_set("train.epochs")) return;
  const int64_t epochs = std::max(
      train.epochs, divide_up(usual->steps, std::max<int64_t>(samples / train.global_batch, 1)));
  if (!config.is_set("schedule.warmup_epochs")) {
    config.schedule.warmup_epochs *=
        static_cast<double>(epochs) / static_cast<double>(train.epochs);
  }
  train.epochs = epochs;
}

Config resolve_for_data(Config config, const Dataset* train) {
  if (const auto& steps = config.train.max_steps; steps && train != nullptr) {
    const int64_t per_epoch = std::max<int64_t>(train->size() / config.train.global_batch, 1);
    config.train.epochs = divide_up(*steps, per_epoch);
  }
  if (const auto& resolve = find_task(config).resolve) resolve(config, train);
  refuse_unused_keys(config);
  return config;
}

Config usable_config(FileSystem& files, const Checkpoint& checkpoint) {
  Config config = checkpoint.config();
  distrust_code(config);
  if (const auto run = run_folder_of(files, checkpoint)) recover_model_file(files, config, *run);
  return config;
}

}  // namespace cairn
