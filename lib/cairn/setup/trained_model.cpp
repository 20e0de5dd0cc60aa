#include "cairn/setup/trained_model.h"

#include "cairn/config/reader.h"
#include "cairn/models/model_file.h"
#include "cairn/setup/load_config.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/load.h"
#include "cairn/weights/published.h"
#include "cairn/weights/settings.h"

namespace cairn {

std::string TrainedModel::describe() const {
  std::string whose = cat("the ", is_ema ? "EMA" : "live", " weights of ", config.model.name);
  if (!checkpoint) return whose;
  const auto best = checkpoint->manifest.progress().best;
  const bool is_other = best && best->step != checkpoint->step();
  return cat(whose, " at step ", checkpoint->step(),
             is_other ? cat(" (the best score was at step ", best->step, ")") : "");
}

TrainedModel open_trained_model(FileSystem& files, const std::string& source,
                                std::optional<bool> ema,
                                const std::vector<std::string>& overrides) {
  TrainedModel trained;
  Config& config = trained.config;
  if (is_published_model(files, source)) {
    const Json description = describe_published(files, source);
    config = config_of_published(description, source);
    distrust_code(config);
    if (!is_hub_name(source)) recover_model_file(files, config, source);
    apply_overrides(config, overrides);
    take_preprocessing(config, description, source, find_task(config).own_keys);
    if (find_task(config).labels != Labels::kNone) trained.classes = published_classes(description);
    trained.weights = open_weights(files, source, ema.value_or(false));
  } else {
    trained.is_ema =
        ema ? *ema : is_best_by_ema(source, find_checkpoint(files, source, kManifestName));
    auto [checkpoint, weights] = open_saved_weights(files, source, trained.is_ema);
    config = usable_config(files, checkpoint);
    apply_overrides(config, overrides);
    trained.checkpoint = checkpoint;
    trained.classes = checkpoint.manifest.run.classes;
    trained.weights = std::move(weights);
  }
  if (ema == true) trained.is_ema = true;
  resolve_task_and_model(config);
  config = resolve_for_data(resolve_defaults(std::move(config)), nullptr);
  return trained;
}

}  // namespace cairn
