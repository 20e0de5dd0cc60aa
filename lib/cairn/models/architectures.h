#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "cairn/config/config.h"

namespace cairn {

class Network;

struct Architecture {
  std::string_view name;
  /// Builds on the CPU, drawing the initial weights from its default generator.
  std::shared_ptr<Network> (*build)(const ModelConfig& config, int64_t classes);
  int64_t default_image_size = 224;
  /// Whether `model.width` and `model.batch_norm` apply.
  bool is_adjustable = false;
};

/// Refuses an unknown `model.name`, and keys that the model would ignore.
const Architecture& find_architecture(const Config& config);

std::shared_ptr<Network> build_resnet18(const ModelConfig& config, int64_t classes);
std::shared_ptr<Network> build_resnet34(const ModelConfig& config, int64_t classes);
std::shared_ptr<Network> build_resnet50(const ModelConfig& config, int64_t classes);
std::shared_ptr<Network> build_mobilenetv3_large(const ModelConfig& config, int64_t classes);
std::shared_ptr<Network> build_smallnet(const ModelConfig& config, int64_t classes);

/// Gives `model.width` a value if it is `auto` and applies.
void resolve_model_settings(Config& config);

}  // namespace cairn
