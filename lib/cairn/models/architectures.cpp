#include "cairn/models/architectures.h"

#include <algorithm>
#include <deque>

#include "cairn/core/log.h"
#include "cairn/models/model_file.h"

namespace cairn {
namespace {

std::deque<Architecture>& architectures() {
  const auto from_timm = [](const char* name, NetworkBuilder build,
                            std::vector<std::string> twins = {}) -> Architecture {
    twins.emplace_back(name);
    return {.name = name,
            .build = std::move(build),
            .ignored_keys = {"width", "depth", "latent", "batch_norm", "script"},
            .published_as = std::move(twins)};
  };
  const auto yolov5 = [](const char* name, double depth, double width) -> Architecture {
    return {.name = name,
            .build = yolov5_of_size(depth, width),
            .default_image_size = 640,
            .ignored_keys = {"width", "depth", "latent", "batch_norm", "dropout", "drop_path",
                             "script"},
            .task = "detection",
            .published_as = {name}};
  };
  static std::deque<Architecture> all{
      from_timm("resnet18", build_resnet18),
      from_timm("resnet34", build_resnet34, {"tv_resnet34"}),
      from_timm("resnet50", build_resnet50, {"tv_resnet50"}),
      from_timm("mobilenetv3_large_100", build_mobilenetv3_large, {"mobilenetv3_large_100_miil"}),
      from_timm("vit_tiny_patch16_224", vit_of_width(192),
                {"deit_tiny_patch16_224", "vit_tiny_patch16_384"}),
      from_timm("vit_small_patch16_224", vit_of_width(384),
                {"deit_small_patch16_224", "vit_small_patch16_384"}),
      from_timm("vit_base_patch16_224", vit_of_width(768),
                {"deit_base_patch16_224", "vit_base_patch16_384", "deit_base_patch16_384"}),
      {.name = "smallnet",
       .build = build_smallnet,
       .default_image_size = 32,
       .ignored_keys = {"depth", "latent", "drop_path", "script"}},
      {.name = "conv_autoencoder",
       .build = build_conv_autoencoder,
       .ignored_keys = {"batch_norm", "dropout", "drop_path", "script"},
       .task = "autoencoder"},
      {.name = "ssdlite_mobilenetv3",
       .build = build_ssdlite,
       .default_image_size = 320,
       .ignored_keys = {"width", "depth", "latent", "batch_norm", "dropout", "script"},
       .task = "detection",
       .own_keys = {"model.bn_eps", "model.reduced_tail"},
       .published_as = {"ssdlite_mobilenetv3", "mobilenetv3_large_100",
                        "mobilenetv3_large_100_miil"}},
      yolov5("yolov5n", 0.33, 0.25),
      yolov5("yolov5s", 0.33, 0.5),
      yolov5("yolov5m", 0.67, 0.75),
      yolov5("yolov5l", 1, 1),
      {.name = kTorchScriptName,
       .build = build_script,
       .ignored_keys = {"width", "depth", "latent", "batch_norm", "dropout", "drop_path"}},
      {.name = kExportedName,
       .build = build_exported,
       .ignored_keys = {"width", "depth", "latent", "batch_norm", "dropout", "drop_path"},
       .task = ""},
  };
  return all;
}

/// For a registered model that does not list the keys that it ignores.
void warn_of_unread_keys(const Config& config) {
  const Json given = config_to_json(config).at("model");
  const Json usual = config_to_json(Config()).at("model");
  std::vector<std::string> keys;
  for (const char* name : {"width", "depth", "latent", "batch_norm", "dropout", "drop_path"}) {
    if (given.at(name) != usual.at(name) && config.origins.contains(cat("model.", name))) {
      keys.push_back(cat("model.", name));
    }
  }
  if (keys.empty()) return;
  log::warn(config.model.name, " does not say whether it reads ", join(keys, " and "),
            ", which may have no effect; list the keys that it does not read in its ignored_keys");
}

}  // namespace

void register_architecture(Architecture architecture) {
  if (std::ranges::count(architectures(), architecture.name, &Architecture::name) > 0) {
    fail("there already is a model named ", in_quotes(architecture.name));
  }
  architectures().push_back(std::move(architecture));
}

const Architecture& architecture_named(const Config& config) {
  return find_named(architectures(), config.model.name, config, "model.name");
}

const Architecture& find_architecture(const Config& config) {
  const Architecture& found = architecture_named(config);
  std::vector<std::string> keys = keys_of_others(architectures(), found);
  for (const std::string& key : found.ignored_keys) keys.push_back("model." + key);
  refuse_unless_default(config, keys, found.name);
  if (found.name == kTorchScriptName && config.memory.activation_checkpointing) {
    config.refuse_key("memory.activation_checkpointing",
                      "cannot see the blocks of a TorchScript model; remove it");
  }
  return found;
}

void expand_script_name(Config& config) {
  const std::string extension = Path(config.model.name).extension();
  if (extension != ".pt" && extension != ".pth" && extension != ".ts" &&
      extension != ".torchscript" && extension != ".pt2") {
    return;
  }
  config.model.script = absolute_path(
      std::exchange(config.model.name, extension == ".pt2" ? kExportedName : kTorchScriptName));
  config.origins["model.script"] = config.origins["model.name"];
}

void resolve_model_settings(Config& config) {
  expand_script_name(config);
  const Architecture& architecture = find_architecture(config);
  static bool has_warned = false;
  if (architecture.ignored_keys.empty() && !std::exchange(has_warned, true)) {
    warn_of_unread_keys(config);
  }
  if (architecture.uses("width") && !config.model.width) config.model.width = 32;
  const bool is_exported = architecture.name == kExportedName;
  if (config.model.script_hash || (!is_exported && architecture.name != kTorchScriptName)) return;
  config.model.script_hash = hash_model_file(config);
  if (is_exported) take_exported_settings(config);
}

}  // namespace cairn
