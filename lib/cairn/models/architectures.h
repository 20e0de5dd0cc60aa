#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "cairn/config/config.h"

namespace cairn {

class Network;

/// Builds on the CPU, drawing the initial weights from its default generator.
using NetworkBuilder =
    std::function<std::shared_ptr<Network>(const Config& config, int64_t classes)>;

struct Architecture {
  std::string name;
  NetworkBuilder build;
  int64_t default_image_size = 224;
  /// The keys of `model` that it does not use, which are then refused.
  // NOLINTNEXTLINE(readability-redundant-member-init): so that it may be left out
  std::vector<std::string> ignored_keys = {};
  std::string task = "classification";

  bool uses(const std::string& key) const { return std::ranges::count(ignored_keys, key) == 0; }
};

/// Makes it a choice for `model.name`. Call it before any command runs.
void register_architecture(Architecture architecture);

/// Refuses an unknown `model.name`, one for another task, and keys that the model would ignore.
const Architecture& find_architecture(const Config& config);

/// Gives `model.width` and `model.script_hash` values if they are `auto` and apply.
void resolve_model_settings(Config& config);

/// Turns a `model.name` that is the path of a TorchScript file into `model.script`.
void expand_script_name(Config& config);

std::shared_ptr<Network> build_resnet18(const Config& config, int64_t classes);
std::shared_ptr<Network> build_resnet34(const Config& config, int64_t classes);
std::shared_ptr<Network> build_resnet50(const Config& config, int64_t classes);
std::shared_ptr<Network> build_mobilenetv3_large(const Config& config, int64_t classes);
std::shared_ptr<Network> build_smallnet(const Config& config, int64_t classes);
std::shared_ptr<Network> build_conv_autoencoder(const Config& config, int64_t classes);
std::shared_ptr<Network> build_ssdlite(const Config& config, int64_t classes);
NetworkBuilder vit_of_width(int64_t width);
std::shared_ptr<Network> build_script(const Config& config, int64_t classes);
std::string hash_of_script(const Config& config);

}  // namespace cairn
