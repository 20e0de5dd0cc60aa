#include "cairn/models/architectures.h"

#include <algorithm>
#include <deque>

#include "cairn/config/key.h"
#include "cairn/models/model_file.h"

namespace cairn {
namespace {

std::deque<Architecture> built_in_architectures() {
  using enum Feature;
  // benchmarks/defaults.py compares these with other choices.
  const Recipe careful{.optimizer = "adamw",
                       .rates = {{"adamw", 3e-4}, {"adam", 3e-4}, {"sgd", 0.01}},
                       .warms_up = true};
  const Recipe adaptive{.optimizer = "adamw", .rates = {{"sgd", 0.01}}, .warms_up = true};
  const Recipe for_vit{.optimizer = "adamw",
                       .rates = {{"adamw", 1e-4}, {"adam", 1e-4}, {"sgd", 0.003}},
                       .warms_up = true};
  const auto for_yolo = [](const char* optimizer) -> Recipe {
    return {.optimizer = optimizer,
            .rates = {{"sgd", 0.01}, {"momentum", 0.01}},
            .warms_up = true,
            .clip_grad = 10};
  };
  const auto from_timm = [&](const char* name, NetworkBuilder build,
                             std::vector<std::string> twins = {}) -> Architecture {
    twins.emplace_back(name);
    return {.name = name,
            .build = std::move(build),
            .own_keys = keys_for({kDropout, kDropPath}),
            .published_as = std::move(twins),
            .fine_tuning = adaptive};
  };
  const auto vit = [&](const char* name, int64_t width, int depth, std::vector<std::string> twins) {
    Architecture made = from_timm(name, vit_of_size(width, depth), std::move(twins));
    made.from_scratch = careful;
    made.fine_tuning = for_vit;
    made.is_built_for_size = made.has_no_usual_mean = true;
    return made;
  };
  const auto yolov5 = [&](const char* name, double depth, double width) -> Architecture {
    return {.name = name,
            .build = yolov5_of_size(depth, width),
            .default_image_size = 640,
            .task = "detection",
            .published_as = {name},
            .detector = "yolov5",
            .from_scratch = for_yolo("adamw"),
            .fine_tuning = for_yolo("sgd")};
  };
  return {
      from_timm("resnet18", resnet_named("resnet18")),
      from_timm("resnet34", resnet_named("resnet34"), {"tv_resnet34"}),
      from_timm("resnet50", resnet_named("resnet50"), {"tv_resnet50"}),
      from_timm("mobilenetv3_large_100", build_mobilenetv3_large, {"mobilenetv3_large_100_miil"}),
      vit("vit_tiny_patch16_224", 192, 12, {"deit_tiny_patch16_224", "vit_tiny_patch16_384"}),
      vit("vit_small_patch16_224", 384, 12, {"deit_small_patch16_224", "vit_small_patch16_384"}),
      vit("vit_base_patch16_224", 768, 12,
          {"deit_base_patch16_224", "vit_base_patch16_384", "deit_base_patch16_384"}),
      vit("vit_large_patch16_224", 1024, 24, {"vit_large_patch16_384"}),
      {.name = "smallnet",
       .build = build_smallnet,
       .default_image_size = 32,
       .own_keys = keys_for({kDropout, kWidth, kOptionalNorm})},
      {.name = "unet",
       .build = build_unet,
       .default_width = 64,
       .task = "segmentation",
       .own_keys = {"model.encoder", "model.width", "model.depth", "model.drop_path"},
       .published_as = {"unet", "resnet18", "resnet34", "resnet50", "tv_resnet34", "tv_resnet50"},
       .from_scratch = adaptive,
       .fine_tuning = adaptive},
      {.name = "conv_autoencoder",
       .build = build_conv_autoencoder,
       .task = "autoencoder",
       .own_keys = keys_for({kWidth, kLatents}),
       .from_scratch = {.optimizer = "adamw"},
       .fine_tuning = {.optimizer = "adamw"}},
      {.name = "ssdlite_mobilenetv3",
       .build = build_ssdlite,
       .default_image_size = 320,
       .task = "detection",
       .own_keys = keys_for({kDropPath, kDetectorBackbone}),
       .published_as = {"ssdlite_mobilenetv3", "mobilenetv3_large_100",
                        "mobilenetv3_large_100_miil"},
       .from_scratch = {.optimizer = "adamw",
                        .rates = {{"adamw", 4e-3}, {"sgd", 0.01}},
                        .warms_up = true},
       .fine_tuning = adaptive},
      yolov5("yolov5n", 0.33, 0.25),
      yolov5("yolov5s", 0.33, 0.5),
      yolov5("yolov5m", 0.67, 0.75),
      yolov5("yolov5l", 1, 1),
      {.name = kTorchScriptName,
       .build = build_script,
       .own_keys = keys_for({kModelFile}),
       .from_scratch = careful,
       .fine_tuning = careful,
       .can_recompute = false},
      {.name = kExportedName,
       .build = build_exported,
       .task = "",
       .own_keys = keys_for({kModelFile}),
       .from_scratch = careful,
       .fine_tuning = careful,
       .saved_use = use_of_exported},
  };
}

std::deque<Architecture>& architectures() {
  static std::deque<Architecture> all = built_in_architectures();
  return all;
}

}  // namespace

void register_architecture(Architecture architecture) {
  if (std::ranges::count(architectures(), architecture.name, &Architecture::name) > 0) {
    fail("there already is a model named ", in_quotes(architecture.name));
  }
  architectures().push_back(std::move(architecture));
}

const std::deque<Architecture>& all_architectures() {
  return architectures();
}

const Architecture& find_architecture(const Config& config) {
  return find_named(architectures(), config.model.name, config, "model.name",
                    "\nfor any other model, as of timm, write a file with cairn.save_model in "
                    "Python, and name that");
}

void expand_script_name(Config& config) {
  const std::string extension = Path(config.model.name).extension();
  if (extension != ".pt" && extension != ".pth" && extension != ".ts" &&
      extension != ".torchscript" && extension != ".pt2") {
    return;
  }
  config.model.script = absolute_path(
      std::exchange(config.model.name, extension == ".pt2" ? kExportedName : kTorchScriptName));
  if (config.is_set("model.name")) config.origins["model.script"] = config.origins["model.name"];
}

}  // namespace cairn
