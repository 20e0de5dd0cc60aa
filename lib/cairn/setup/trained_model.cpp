#include "cairn/setup/trained_model.h"

#include "cairn/checkpoint/weights.h"
#include "cairn/config/reader.h"
#include "cairn/hub/published.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"
#include "cairn/setup/load_config.h"
#include "cairn/tasks/tasks.h"

namespace cairn {

TrainedModel open_trained_model(FileSystem& files, const std::string& source, bool ema,
                                const std::vector<std::string>& overrides) {
  TrainedModel trained;
  Config& config = trained.config;
  if (is_published_model(files, source)) {
    const Json description = describe_published(files, source);
    assign_key(config, "model.name", description.at("architecture"), source);
    const Json size = description.at("pretrained_cfg").value("input_size", Json());
    if (size.is_array() && !size.empty()) {
      assign_key(config, "data.image_size", size.back(), source);
    }
    if (description.contains("cairn_model")) {
      assign_key(config, "model", description.at("cairn_model"), source);
    }
    const Json own = description.value("cairn_config", Json::object());
    for (const auto& [key, value] : own.items()) assign_key(config, key, value, source);
    if (!is_hub_name(source)) recover_model_file(files, config, source);
    take_preprocessing(config, description, source, find_task(config).own_keys);
    if (find_task(config).labels != Labels::kNone) trained.classes = published_classes(description);
    trained.weights = open_weights(files, source, ema);
  } else {
    auto [checkpoint, weights] = open_saved_weights(files, source, ema);
    config = usable_config(files, checkpoint);
    trained.checkpoint = checkpoint;
    trained.classes = checkpoint.manifest.at("classes").get<ClassList>();
    trained.weights = std::move(weights);
  }
  apply_overrides(config, overrides);
  require_model_for_task(config);
  resolve_model_settings(config);
  config = resolve_for_data(resolve_defaults(std::move(config)), nullptr);
  return trained;
}

}  // namespace cairn
