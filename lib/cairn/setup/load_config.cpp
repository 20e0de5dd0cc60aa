#include "cairn/setup/load_config.h"

#include "cairn/config/reader.h"
#include "cairn/data/sampler.h"
#include "cairn/data/sources/source_description.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"
#include "cairn/optim/optimizers.h"
#include "cairn/optim/schedule.h"
#include "cairn/tasks/detectors/detector.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/settings.h"

namespace cairn {
namespace {

/// Gives values to the keys whose `auto` may change between releases: those of `saved`, if there is
/// one. A checkpoint without a value is from a release that lacked the key.
void resolve_release_settings(Config& config, const Config* saved) {
  // This becomes true once `cairn doctor` has shown the kernels right and faster on a GPU.
  constexpr bool kKernelsForNewRuns = false;
  if (!config.train.gpu_kernels) {
    config.train.gpu_kernels =
        saved == nullptr ? kKernelsForNewRuns : saved->train.gpu_kernels.value_or(false);
  }
  if (!config.schedule.warmup_extends) {
    config.schedule.warmup_extends =
        saved == nullptr || saved->schedule.warmup_extends.value_or(false);
  }
  if (config.task == "detection") resolve_detector_settings(config, saved);
}

/// A data.yaml names its validation data too, which counts unless the user has said otherwise.
void take_described_validation(FileSystem& files, Config& config,
                               const std::vector<std::string>& overrides) {
  Config given = config;
  apply_overrides(given, overrides);
  const DataConfig& data = given.data;
  if (!given.origins.contains("data.val") && !data.val_split && data.more_train.empty() &&
      describes_validation(files, given, data.train)) {
    config.data.val = data.train;
  }
}

}  // namespace

Config load_config(FileSystem& files, const ConfigSource& source) {
  Config config = source.config_file ? read_config(files, *source.config_file) : Config();
  take_described_validation(files, config, source.overrides);
  return finish_config(std::move(config), source.overrides,
                       source.config_file.value_or("with no -c FILE and no checkpoint"));
}

Config finish_config(Config config, const std::vector<std::string>& overrides,
                     const std::string& source) {
  apply_overrides(config, overrides);
  resolve_optimizer_settings(config);
  validate(config, source);
  expand_script_name(config);
  if (config.model.name == kExportedName) resolve_model_settings(config);  // It knows its task.
  if (find_task(config).labels != Labels::kClass && config.data.sampler == "balanced") {
    config.refuse_key("data.sampler", "is balanced, which needs one class for each image");
  }
  find_sampler(config);
  require_model_for_task(config);
  resolve_model_settings(config);
  [[maybe_unused]] const Schedule known(config, 1);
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
    const Config saved = saved_config(*checkpoint);
    // A resume reads no weights, which may be out of reach by now.
    if (config.model.weights) take_settings_from(config, saved, checkpoint->folder);
    resolve_reading_settings(config, &saved);
    resolve_release_settings(config, &saved);
  } else if (config.model.weights) {
    take_settings_of_weights(files, config);
  }
  return resolve_defaults(std::move(config));
}

Config resolve_defaults(Config config) {
  resolve_reading_settings(config);
  resolve_release_settings(config, nullptr);
  return config;
}

Config resolve_for_data(Config config, const Dataset* train) {
  if (const auto& resolve = find_task(config).resolve) resolve(config, train);
  return config;
}

Config saved_config(const Checkpoint& checkpoint) {
  Config config =
      config_from_json(checkpoint.manifest.at("config"), checkpoint.folder / kManifestName);
  config.origins.emplace("optimizer.betas", checkpoint.folder);  // No default may replace them.
  resolve_reading_settings(config, &config);
  resolve_release_settings(config, &config);
  return config;
}

Config usable_config(FileSystem& files, const Checkpoint& checkpoint) {
  Config config = saved_config(checkpoint);
  recover_model_file(files, config, checkpoint.folder.parent_path().parent_path());
  return config;
}

}  // namespace cairn
