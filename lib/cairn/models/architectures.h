#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "cairn/config/config.h"

namespace cairn {

class Network;

/// Returns a new network with that many outputs, on the CPU. It must draw the initial weights from
/// LibTorch's default generator, which Cairn has seeded. Cairn may call it several times.
using NetworkBuilder =
    std::function<std::shared_ptr<Network>(const Config& config, int64_t classes)>;

/// A choice for `model.name`. Only `name` and `build` are required.
struct Architecture {
  std::string name;
  NetworkBuilder build;
  /// The value of `data.image_size: auto`, unless the dataset has a size of its own.
  int64_t default_image_size = 224;
  // NOLINTBEGIN(readability-redundant-member-init): so that they may be left out
  /// Cairn's keys in the section `model` that it does not use, such as "width". They are refused.
  std::vector<std::string> ignored_keys = {};
  /// The task that it is for. If it is empty, `build` refuses the tasks that do not suit.
  std::string task = "classification";
  /// The full names of the registered keys that it uses. They are refused for other models.
  std::vector<std::string> own_keys = {};
  /// The architectures whose published weights mean the same in it. If it is empty, any are taken.
  std::vector<std::string> published_as = {};
  // NOLINTEND(readability-redundant-member-init)

  /// Whether `key`, which is in the section `model`, is not among the ignored keys.
  bool uses(const std::string& key) const { return std::ranges::count(ignored_keys, key) == 0; }
};

/// Makes it a choice for `model.name`. It throws `Error` if the name is taken. Call it before any
/// command runs; it is not thread-safe.
void register_architecture(Architecture architecture);

/// Returns the architecture that `model.name` names, which lives as long as the program. It refuses
/// an unknown name.
const Architecture& architecture_named(const Config& config);

/// Returns what `architecture_named` does, and also refuses keys that the model would ignore.
const Architecture& find_architecture(const Config& config);

/// Gives `model.width` and `model.script_hash` values, if they are `auto` and the model uses them.
/// With the hash come the settings that an exported model was saved for.
void resolve_model_settings(Config& config);

/// Turns a `model.name` that is the path of a model from Python into `model.script`.
void expand_script_name(Config& config);

// The builders of the built-in models.
std::shared_ptr<Network> build_resnet18(const Config& config, int64_t classes);
std::shared_ptr<Network> build_resnet34(const Config& config, int64_t classes);
std::shared_ptr<Network> build_resnet50(const Config& config, int64_t classes);
std::shared_ptr<Network> build_mobilenetv3_large(const Config& config, int64_t classes);
std::shared_ptr<Network> build_smallnet(const Config& config, int64_t classes);
std::shared_ptr<Network> build_conv_autoencoder(const Config& config, int64_t classes);
std::shared_ptr<Network> build_ssdlite(const Config& config, int64_t classes);
NetworkBuilder vit_of_width(int64_t width);
NetworkBuilder yolov5_of_size(double depth, double width);
std::shared_ptr<Network> build_script(const Config& config, int64_t classes);
std::shared_ptr<Network> build_exported(const Config& config, int64_t classes);

/// Gives the task and the size of the input the values that an exported model was saved for, unless
/// they are set.
void take_exported_settings(Config& config);

}  // namespace cairn
