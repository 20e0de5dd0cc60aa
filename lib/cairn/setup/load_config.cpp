#include "cairn/setup/load_config.h"

#include "cairn/checkpoint/run_folder.h"
#include "cairn/config/key.h"
#include "cairn/config/reader.h"
#include "cairn/data/sampler.h"
#include "cairn/data/sources/source_description.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"
#include "cairn/optim/optimizers.h"
#include "cairn/optim/schedule.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/settings.h"

namespace cairn {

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
  resolve_optimizer_settings(config);
  validate(config, source);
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
    // A resume reads no weights, which may be out of reach by now.
    if (config.model.weights) take_settings_from(config, saved, checkpoint->folder);
    resolve_sticky_keys(config, saved);
  } else if (config.model.weights) {
    take_settings_of_weights(files, config);
  }
  return resolve_defaults(std::move(config));
}

Config resolve_defaults(Config config) {
  resolve_sticky_keys(config);
  return config;
}

Config resolve_for_data(Config config, const Dataset* train) {
  if (const auto& resolve = find_task(config).resolve) resolve(config, train);
  refuse_unused_keys(config);
  return config;
}

Config usable_config(FileSystem& files, const Checkpoint& checkpoint) {
  Config config = checkpoint.config();
  if (const auto run = run_folder_of(files, checkpoint)) recover_model_file(files, config, *run);
  return config;
}

}  // namespace cairn
