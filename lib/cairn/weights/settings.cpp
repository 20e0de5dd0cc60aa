#include "cairn/weights/settings.h"

#include "cairn/checkpoint/run_folder.h"
#include "cairn/config/key.h"
#include "cairn/config/migration.h"
#include "cairn/config/reader.h"
#include "cairn/core/hash.h"
#include "cairn/core/log.h"
#include "cairn/formats/safetensors.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/detectors.h"
#include "cairn/weights/load.h"
#include "cairn/weights/published.h"

namespace cairn {
namespace {

std::optional<Checkpoint> checkpoint_behind(FileSystem& files, const std::string& source) {
  if (is_published_model(files, source) ||
      (!files.is_folder(source) && !is_best_without_link(files, source) &&
       !files.exists(Path(source).parent_path() / kManifestName))) {
    return std::nullopt;
  }
  return find_checkpoint(files, source, kManifestName);
}

/// Returns the config.json of a published model, or the same fields from a file that `cairn export`
/// wrote. It is null for any other source.
Json description_behind(FileSystem& files, const std::string& source) {
  if (is_published_model(files, source)) return describe_published(files, source);
  if (!files.is_file(source)) return nullptr;
  const Path folder = Path(source).parent_path();
  if (Json beside; is_published_model(files, folder) &&
                   refusal_of([&] {
                     if (published_weights(files, folder) == source) {
                       beside = describe_published(files, folder);
                     }
                   }).empty() &&
                   !beside.is_null()) {
    return beside;
  }
  const bool is_pickled = TorchFile::has_signature(read_start(*files.open(source), 32));
  Json description = is_pickled ? TorchFile(files, source).fields()
                                : parse_json(SafetensorsReader(files, source).metadata("config"));
  const bool is_whole = description.is_object() &&
                        description.value("architecture", Json()).is_string() &&
                        description.value("pretrained_cfg", Json()).is_object();
  if (!is_whole) return nullptr;
  migrate_export(description);
  return description;
}

/// Weights of another architecture may have the same names and shapes, and mean something else.
void require_same_architecture(const Config& config, const Json& description) {
  const std::vector<std::string>& fitting = find_architecture(config).published_as;
  const auto name = description.at("architecture").get<std::string>();
  if (fitting.empty() || name.empty() || name == kExportedName || name == kTorchScriptName ||
      std::ranges::count(fitting, name.substr(0, name.find('.'))) > 0) {
    return;
  }
  config.refuse_key("model.weights", "is a ", name, ", but model.name is ", config.model.name,
                    "; if they are the same network, name the file of the weights itself");
}

void take_model_settings(Config& config, Config trained, const std::string& origin) {
  const bool is_same_model = trained.task == config.task && trained.model.name == config.model.name;
  for (const Key& key : bind_keys(trained)) {
    if (!key.describes_model || key.get() == "auto" || config.is_set(key.name)) continue;
    // A model's own file says what its input is like. What white is, the images decide.
    const bool is_in_file = config.model.script && key.name.starts_with("data.");
    if ((is_same_model && !is_in_file) || key.name == "data.white_level") {
      assign_key(config, key.name, key.get(), origin);
    }
  }
}

/// Returns the preprocessing that a training checkpoint of timm's was given as arguments.
Json preprocessing_in_arguments(FileSystem& files, const std::string& source) {
  Json values = Json::object();
  if (!files.is_file(source) || !TorchFile::has_signature(read_start(*files.open(source), 32))) {
    return values;
  }
  const TorchFile file(files, source);
  const Pickled* pickled = file.root().find("args");
  const Json arguments = pickled != nullptr ? TorchFile::fields_of(*pickled) : Json();
  for (const char* name : {"mean", "std"}) {
    if (!arguments.contains(name) || !arguments.at(name).is_array() || arguments.at(name).empty()) {
      continue;
    }
    const Json& given = arguments.at(name);
    values[name] = given.size() == 1 ? Json::array({given[0], given[0], given[0]}) : given;
  }
  return values;
}

void take_settings_of_source(FileSystem& files, Config& config) {
  const std::string source = config.model.weights.value();
  if (const auto checkpoint = checkpoint_behind(files, source)) {
    take_settings_from(config, checkpoint->config(), source);
    if (!config.is_set("model.weights_ema") && is_best_by_ema(source, *checkpoint)) {
      config.model.weights_ema = true;
    }
  } else if (const Json description = description_behind(files, source); !description.is_null()) {
    if (is_published_model(files, source)) require_same_architecture(config, description);
    if (const auto name = description.at("architecture").get<std::string>();
        name.find("resnet") != std::string::npos &&
        find_architecture(config).uses("model.encoder") && !config.model.encoder) {
      assign_key(config, "model.encoder",
                 name.substr(name.find("resnet"), name.find('.') - name.find("resnet")), source);
    }
    take_preprocessing(config, description, source, find_task(config).own_keys);
    // Cairn's own exports name their classes, and lack the tag of timm's weights. One that has keys
    // of another program still gives its weights.
    Config trained;
    if (!description.at("pretrained_cfg").contains("tag") && description.contains("label_names") &&
        refusal_of([&] { trained = config_of_published(description, source); }).empty()) {
      take_model_settings(config, trained, source);
    }
  } else {
    take_settings_of_detector(files, config);
    take_preprocessing(config, {{"pretrained_cfg", preprocessing_in_arguments(files, source)}},
                       source, find_task(config).own_keys);
  }
}

std::string hash_weights(FileSystem& files, const ModelConfig& model) {
  const std::string source = model.weights.value();
  const auto weights = open_weights(files, source, model.weights_ema, model.weights_prefix);
  return hash_file(*files.open(weights->path()));
}

}  // namespace

void take_settings_from(Config& config, const Config& trained, const std::string& origin) {
  take_preprocessing(config, trained, origin, find_task(config).own_keys);
  take_model_settings(config, trained, origin);
}

void take_settings_of_weights(FileSystem& files, Config& config) {
  const ModelConfig& model = config.model;
  const Architecture& architecture = find_architecture(config);
  const std::vector<std::string>& task_keys = find_task(config).own_keys;
  if (model.weights) {
    if (!is_hub_name(*model.weights) && !files.exists(*model.weights)) {
      config.refuse_key("model.weights", "is ", *model.weights, ", which does not exist");
    }
    take_settings_of_source(files, config);
  }
  bool needs_mean = model.weights && architecture.has_no_usual_mean;
  if (architecture.saved_use) {
    const SavedUse use = architecture.saved_use(config);
    take_preprocessing(config, {{"pretrained_cfg", use.preprocessing}}, model.script.value(),
                       task_keys);
    needs_mean = use.lacks_preprocessing;
  }
  if (!find_task(config).uses("data.mean")) return;
  if (needs_mean && !(config.is_set("data.mean") && config.is_set("data.std"))) {
    refuse(model.weights.value_or(model.script.value_or("")),
           " does not say how its images were normalised; ",
           "set data.mean and data.std as its model card says, such as [0.5, 0.5, 0.5] for both");
  }
  if ((model.weights || model.script) && config.is_set("data.mean")) {
    log::info("preprocessing: mean ", Json(config.data.mean), ", deviation ", Json(config.data.std),
              ", ", config.data.interpolation);
  }
}

void identify_weights(FileSystem& files, Config& config, const Config* saved) {
  ModelConfig& model = config.model;
  model.weights_hash = saved != nullptr ? saved->model.weights_hash : std::nullopt;
  if (!model.weights) return;
  const std::string source = *model.weights;
  config.origins["model.weights_hash"] = "model.weights is now " + source;
  if (saved == nullptr) {
    model.weights_hash = hash_weights(files, model);
    return;
  }
  const ModelConfig& before = saved->model;
  if (!config.is_set("model.weights_ema")) model.weights_ema = before.weights_ema;
  const bool is_same_name = model.weights == before.weights;
  if (is_hub_name(source)) {
    if (!is_same_name) model.weights_hash = source;  // A resume asks no server.
    return;
  }
  // The user has not named it again, or it is a run, whose weights move on.
  if (!files.exists(source) ||
      (is_same_name &&
       (config.origins["model.weights"] == saved->origins.at("model.weights") ||
        !before.weights_hash || !files.is_file(source) || Path(source).filename() == kBestName))) {
    return;
  }
  const std::string hash = hash_weights(files, model);
  // A run that has no checksum can be compared only by its first source.
  const bool is_moved = !before.weights_hash && before.weights &&
                        (is_hub_name(*before.weights) || !files.exists(*before.weights) ||
                         hash_weights(files, before) == hash);
  if (!is_moved) model.weights_hash = hash;
}

std::vector<std::string> classes_of_weights(FileSystem& files, const std::string& source) {
  if (const auto checkpoint = checkpoint_behind(files, source)) {
    return checkpoint->manifest.run.classes;
  }
  const Json description = description_behind(files, source);
  const bool has_names =
      description.contains("label_names") && !description.at("label_names").empty();
  return has_names ? published_classes(description) : classes_of_detector(files, source);
}

bool is_best_by_ema(const std::string& source, const Checkpoint& checkpoint) {
  const auto best = checkpoint.manifest.progress().best;
  return Path(source).filename() == kBestName && best && best->step == checkpoint.step() &&
         best->metric.starts_with("ema_");
}

}  // namespace cairn
