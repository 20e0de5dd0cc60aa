#include "cairn/models/architectures.h"

#include <array>

namespace cairn {
namespace {

constexpr std::array<Architecture, 5> kArchitectures{{
    {.name = "resnet18", .build = build_resnet18},
    {.name = "resnet34", .build = build_resnet34},
    {.name = "resnet50", .build = build_resnet50},
    {.name = "mobilenetv3_large_100", .build = build_mobilenetv3_large},
    {.name = "smallnet", .build = build_smallnet, .default_image_size = 32, .is_adjustable = true},
}};

}  // namespace

const Architecture& find_architecture(const Config& config) {
  const Architecture& found = find_named(kArchitectures, config.model.name, config, "model.name");
  if (!found.is_adjustable && (config.model.width || !config.model.batch_norm)) {
    config.refuse_key(config.model.width ? "model.width" : "model.batch_norm", "does not apply to ",
                      found.name, "; remove it");
  }
  return found;
}

void resolve_model_settings(Config& config) {
  if (find_architecture(config).is_adjustable && !config.model.width) config.model.width = 32;
}

}  // namespace cairn
