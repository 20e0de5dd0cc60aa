#include "cairn/tasks/tasks.h"

#include <algorithm>
#include <deque>

#include "cairn/config/key.h"
#include "cairn/config/reader.h"
#include "cairn/core/log.h"

#include "cairn/data/transforms/classification.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"

namespace cairn {
namespace {

std::deque<TaskFactory>& task_factories() {
  static std::deque all{classification_task(), multilabel_task(),  regression_task(),
                        segmentation_task(),   autoencoder_task(), detection_task(),
                        custom_task()};
  return all;
}

/// Whether any of the tasks or the architectures lists the key.
template <class Parts>
bool is_listed(const Parts& parts, const std::string& key) {
  return std::ranges::any_of(parts, [&key](const auto& part) { return part.uses(key); });
}

/// The keys that the user has set win over the file.
void take_saved_use(Config& config, const SavedUse& use) {
  const std::string path = config.model.script.value();
  const auto take = [&](const char* key, bool is_set, const Json& value) {
    if (!is_set) assign_key(config, key, value, path);
  };
  if (use.task_is_unsure && !config.is_set("task")) {
    refuse(path, " returns the shape of its input, as a model for task: ", use.task,
           " does; set that task if it is one, or else task: segmentation");
  }
  take("task", config.is_set("task"), use.task);
  if (use.input.empty()) return;
  const DataConfig& data = config.data;
  if (find_task(config).uses("data.frame_size")) {
    take("data.channels", data.channels.has_value(), use.input[0]);
    take("data.frame_size", data.frame_size.has_value(),
         Json::array({use.input[2] * data.downsample, use.input[1] * data.downsample}));
    return;
  }
  take("data.image_size", data.image_size.has_value(),
       use.input[1] == use.input[2] ? Json(use.input[1])
                                    : Json::array({use.input[2], use.input[1]}));
  if (use.input[0] != Image::kChannels && find_task(config).uses("data.channels")) {
    take("data.channels", data.channels.has_value(), use.input[0]);
  }
}

std::optional<std::pair<Size, int64_t>> prepared_images(const Dataset* data) {
  const Field* const images = data != nullptr ? data->find_field(Field::Kind::kImage) : nullptr;
  return images != nullptr ? images->prepared : std::nullopt;
}

void require_fitting_levels(const Config& config) {
  const DataConfig& data = config.data;
  if (!data.has_levels() && data.input_channels() != Image::kChannels) {
    config.refuse_key("data.float_levels", "must be true for ",
                      counted(data.input_channels(), "channel"));
  }
  if (data.has_levels() && config.augment.rand_ops > 0) {
    config.refuse_key("augment.rand_ops",
                      "needs 8-bit RGB, which would lose some of these images; remove it, or set "
                      "data.float_levels to false");
  }
  if (data.input_channels() != Image::kChannels && config.augment.hue > 0) {
    config.refuse_key("augment.hue", "needs three channels; remove it");
  }
  if (!data.prepared) require_fitting_normalisation(config);
}

void leave_augmentation_to_python(Config& config) {
  AugmentConfig& augment = config.augment;
  if (augment.crop == "none") augment.crop.reset();
  if (augment.flip == 0) augment.flip.reset();
  std::vector<std::string> keys = image_keys();
  std::erase_if(keys, [](const std::string& key) { return !key.starts_with("augment."); });
  keys.insert(keys.end(), {"augment.crop", "augment.flip", "augment.degrees", "augment.zoom",
                           "data.normalise"});
  refuse_unless_default(config, keys, "images of floats, which the model gets as they are");
  augment.crop = "none";
  augment.flip = 0;
}

}  // namespace

void register_task(TaskFactory factory) {
  if (std::ranges::count(task_factories(), factory.name, &TaskFactory::name) > 0) {
    fail("there already is a task named ", in_quotes(factory.name));
  }
  task_factories().push_back(std::move(factory));
}

const TaskFactory& find_task(const Config& config) {
  return find_named(task_factories(), config.task, config, "task");
}

void resolve_task_and_model(Config& config) {
  expand_script_name(config);
  find_task(config);
  const Architecture& model = find_architecture(config);
  if (model.uses("model.script") && !config.model.script_hash) {
    config.model.script_hash = hash_model_file(config);
    if (model.saved_use) take_saved_use(config, model.saved_use(config));
  }
  const TaskFactory& task = find_task(config);
  require_keys(task.own_keys, "the task " + task.name);
  require_keys(model.own_keys, "the model " + model.name);
  if (!model.task.empty() && model.task != task.name && model.task != task.shares_models_with) {
    config.refuse_key("model.name", "is ", model.name, ", which is for task: ", model.task,
                      ", but the task is ", task.name);
  }
  refuse_unused_keys(config);
  if (!model.can_recompute && config.memory.activation_checkpointing == true) {
    config.refuse_key("memory.activation_checkpointing", "cannot see the blocks of a ", model.name,
                      " model; remove it");
  }
  if (model.uses("model.width") && !config.model.width) config.model.width = model.default_width;
}

void refuse_unused_keys(const Config& config) {
  const TaskFactory& task = find_task(config);
  const Architecture& model = find_architecture(config);
  const auto more =
      task.keys_with_model ? task.keys_with_model(config) : std::vector<std::string>();
  Config copy = config;
  for (const Key& key : bind_keys(copy)) {
    if (key.is_default()) continue;
    const bool is_for_tasks = is_listed(task_factories(), key.name);
    const bool is_for_models = is_listed(all_architectures(), key.name);
    const bool is_used =
        task.uses(key.name) || model.uses(key.name) || std::ranges::count(more, key.name) > 0;
    if (!is_used && (key.feature != Feature::kNone || is_for_tasks || is_for_models)) {
      const bool is_models_choice = !is_for_tasks && (is_for_models || task.keys_with_model);
      config.refuse_key(key.name, "does not apply to ",
                        is_models_choice ? model.name : "task: " + task.name, "; remove it");
    }
    if (key.exclusion && key.exclusion->holds(config)) {
      config.refuse_key(key.name, "does not apply to ", key.exclusion->run, "; remove it");
    }
  }
}

int64_t count_outputs(const Config& config, const ClassList& classes) {
  const TaskFactory& task = find_task(config);
  return task.num_outputs ? task.num_outputs(config, classes) : std::ssize(classes);
}

std::vector<std::string> image_keys() {
  return keys_for({Feature::kSquareImages, Feature::kImageTransform});
}

std::vector<std::string> keys_of_any_images(std::vector<Feature> more) {
  more.insert(more.end(), {Feature::kSquareImages, Feature::kLevels});
  std::vector<std::string> keys = keys_for(more);
  keys.insert(keys.end(), {"data.channels", "data.prepared", "augment.degrees", "augment.hue"});
  return keys;
}

void require_fitting_normalisation(const Config& config) {
  const DataConfig& data = config.data;
  for (const auto& [key, values] : {std::pair("data.mean", data.mean), {"data.std", data.std}}) {
    if (std::ssize(values) != data.input_channels()) {
      config.refuse_key(key, "has ", counted(std::ssize(values), "number"),
                        ", but needs one for each of the ",
                        counted(data.input_channels(), "channel"));
    }
    if (!data.has_levels() && (std::ranges::min(values) < 0 || std::ranges::max(values) > 1)) {
      config.refuse_key(key, "must have numbers from 0 to 1; divide levels of 0 to 255 by 255");
    }
  }
}

Json describe_image_input(const Config& config) {
  const DataConfig& data = config.data;
  const TaskFactory& task = find_task(config);
  if (!data.image_size) refuse("task: ", config.task, " has no data.image_size, which ONNX needs");
  Json input = {{"input_size", {data.input_channels(), data.image_height(), data.image_width()}}};
  if (task.uses("data.letterbox")) {
    input["resize"] = data.letterbox == true ? "letterbox" : "stretch";
  }
  if (task.labels == Labels::kNumbers && !data.crop_pct) {
    input["resize"] = "stretch";
  } else if (task.uses("data.crop_pct")) {
    input.update({{"resize", "center_crop"}, {"crop_pct", data.crop_pct.value_or(1)}});
  }
  if (input.contains("resize")) input["interpolation"] = data.interpolation;
  if (data.white_level) input["white_level"] = *data.white_level;
  if (task.uses("data.mean")) input.update({{"mean", data.mean}, {"std", data.std}});
  return input;
}

void require_fitting_images(const Config& config, const Dataset& data) {
  const auto prepared = prepared_images(&data);
  if (prepared && !config.data.prepared) {
    refuse(
        data.sample_origin(0), " has an image of floats, but ",
        find_task(config).uses("data.prepared") ? "this run" : "task: " + config.task,
        " takes pictures or bytes, and prepares them itself; leave out the conversion to floats");
  }
  if (prepared && prepared->second != config.data.input_channels()) {
    refuse(data.sample_origin(0), " has an image of ", counted(prepared->second, "channel"),
           ", but the model takes ", config.data.input_channels());
  }
  if (prepared && prepared->first != input_size(config.data) &&
      find_task(config).labels != Labels::kMask) {
    refuse(data.sample_origin(0), " has an image of ", prepared->first,
           " pixels, but the model takes ", input_size(config.data), " (data.image_size)");
  }
  if (!prepared && config.data.prepared) require_normalisation(config);
}

void require_normalisation(const Config& config) {
  if (!config.data.prepared) return;
  if (config.is_set("data.mean") && config.is_set("data.std")) {
    require_fitting_normalisation(config);
    return;
  }
  refuse("this run's images were prepared in Python, and Cairn cannot see how; give it a Python ",
         "dataset, or set data.mean, data.std and data.crop_pct to what the transform does");
}

void resolve_image_task(Config& config, const Dataset* train) {
  const int64_t usual = find_architecture(config).default_image_size;
  const Field* images = train != nullptr ? train->find_field(Field::Kind::kImage) : nullptr;
  if (train != nullptr && find_task(config).uses("data.prepared")) {
    config.data.prepared = prepared_images(train).has_value();
    if (config.data.prepared) leave_augmentation_to_python(config);
  }
  const auto side = static_cast<int>(images != nullptr ? images->side.value_or(usual) : usual);
  resolve_image_settings(
      config,
      prepared_images(train).value_or(std::pair(Size{.width = side, .height = side}, 0)).first);
  require_fitting_levels(config);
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
