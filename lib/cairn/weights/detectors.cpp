#include "cairn/weights/detectors.h"

#include "cairn/config/reader.h"
#include "cairn/core/log.h"
#include "cairn/models/architectures.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/adapt.h"
#include "cairn/weights/load.h"

namespace cairn {
namespace {

std::unique_ptr<TorchFile> open_if_pickled(FileSystem& files, const std::string& source) {
  if (is_hub_name(source) || !files.is_file(source) ||
      !TorchFile::has_signature(read_start(*files.open(source), 32))) {
    return nullptr;
  }
  return std::make_unique<TorchFile>(files, source);
}

/// Returns the network in a YOLO checkpoint, or null.
const Pickled* yolo_network(const TorchFile& file) {
  for (const char* key : {"ema", "model"}) {
    const Pickled* found = file.root().find(key);
    if (TorchFile::is_module(found) && found->find("yaml") != nullptr) return found;
  }
  return nullptr;
}

/// Another activation would have the same tensors, and give other results.
void require_yolov5(const Config& config, const TorchFile& file) {
  for (const std::string& name : file.python_names()) {
    const bool is_other_activation = (name.starts_with("torch.nn.modules.activation.") ||
                                      name.starts_with("utils.activations.")) &&
                                     !name.ends_with(".SiLU");
    if (is_other_activation || name.starts_with("ultralytics.") || name == "models.common.Focus" ||
        name == "models.yolo.Segment" || name == "models.common.Classify") {
      config.refuse_key("model.weights", "is a network with ", name,
                        ", and not a detector of YOLOv5 6.0 to 7.0");
    }
  }
}

void take_yolo_settings(Config& config, const TorchFile& file, const Pickled& network) {
  require_yolov5(config, file);
  const std::map<double, std::string> sizes{
      {0.25, "yolov5n"}, {0.5, "yolov5s"}, {0.75, "yolov5m"}, {1, "yolov5l"}, {1.25, "yolov5x"}};
  const Pickled* width = network.find("yaml")->find("width_multiple");
  if (width != nullptr && sizes.contains(width->number) &&
      sizes.at(width->number) != config.model.name) {
    config.refuse_key("model.weights", "is a ", sizes.at(width->number), ", but model.name is ",
                      config.model.name);
  }
  if (!config.is_set("model.weights_ema") && !config.model.weights_prefix) {
    config.model.weights_ema = &network == file.root().find("ema");
  }
}

void take_ssdlite_settings(Config& config, const TensorFile& weights) {
  const auto is_reduced = [](const auto& entry) {
    return entry.first.ends_with("backbone.features.1.3.1.weight") &&
           entry.second.shape == std::vector<int64_t>{480};
  };
  const Json settings = {{"model.bn_eps", 1e-3},
                         {"model.reduced_tail", std::ranges::any_of(weights.entries(), is_reduced)},
                         {"data.mean", {0.5, 0.5, 0.5}},
                         {"data.std", {0.5, 0.5, 0.5}}};
  for (const auto& [key, value] : settings.items()) {
    if (config.is_set(key)) continue;
    assign_key(config, key, value, config.model.weights.value());
    log::info("weights: torchvision's SSDlite has ", key, " ", value);
  }
}

}  // namespace

void take_settings_of_detector(FileSystem& files, Config& config) {
  const ModelConfig& model = config.model;
  const std::string source = model.weights.value();
  if (find_task(config).labels != Labels::kBoxes || !files.is_file(source)) return;
  if (const auto file = open_if_pickled(files, source); file && yolo_network(*file) != nullptr) {
    take_yolo_settings(config, *file, *yolo_network(*file));
  } else if (find_architecture(config).uses("model.reduced_tail")) {
    const auto weights = open_weights(files, source, model.weights_ema, model.weights_prefix);
    if (is_torchvision_ssdlite(*weights)) take_ssdlite_settings(config, *weights);
  }
}

std::vector<std::string> classes_of_detector(FileSystem& files, const std::string& source) {
  const auto file = open_if_pickled(files, source);
  const Pickled* network = file ? yolo_network(*file) : nullptr;
  const Pickled* names = network != nullptr ? network->find("names") : nullptr;
  if (names == nullptr) return {};
  // They are a list, or a dictionary by number. A name that YAML took for a number stays one.
  const size_t step = names->kind == Pickled::Kind::kDictionary ? 2 : 1;
  std::map<int64_t, std::string> by_number;
  for (size_t i = step - 1; i < names->items.size(); i += step) {
    const Pickled& name = *names->items[i];
    by_number[step == 2 ? names->items[i - 1]->integer : static_cast<int64_t>(i)] =
        name.is_numeric() ? cat(name.number) : name.text.substr(0, 1000);
  }
  std::vector<std::string> classes;
  classes.reserve(by_number.size());
  for (auto& entry : by_number) classes.push_back(std::move(entry.second));
  return classes;
}

}  // namespace cairn
