#include "cairn/commands/init/recipes.h"

#include <algorithm>

namespace cairn {
namespace {

constexpr const char* kPretrained = "hf:timm/resnet18.a1_in1k";

/// All of these models halve an image five times.
int64_t fitting_side(int64_t side, int64_t least, int64_t most) {
  return std::clamp((side + 16) / 32 * 32, least, most);
}

/// Adds a batch, and a length of about that many steps. Little data gets smaller batches.
void add_length(StarterConfig& recipe, const DataFacts& data, int64_t batch, int64_t steps,
                int64_t least_epochs) {
  constexpr int64_t kMostEpochs = 100;
  constexpr int64_t kManySamples = 20'000;
  batch = std::clamp<int64_t>(data.samples / 4, 2, data.samples > kManySamples ? 4 * batch : batch);
  recipe.keys["train.epochs"] =
      std::clamp(steps * batch / std::max<int64_t>(data.samples, 1), least_epochs, kMostEpochs);
  recipe.keys["train.global_batch"] = batch;
  recipe.comments["train"] = "A short run. More epochs usually score higher.";
}

StarterConfig for_whole_images(const DataFacts& data) {
  StarterConfig recipe;
  recipe.keys = {{"model.name", "resnet18"},
                 {"model.weights", kPretrained},
                 {"data.image_size", fitting_side(data.shorter_side, 64, 224)}};
  recipe.comments["model"] = "Pretrained on ImageNet, and downloaded once. resnet50 is larger.";
  if (data.task != "regression") {
    recipe.keys.update(
        {{"augment.crop", "random_resized"}, {"augment.scale", {0.6, 1}}, {"augment.flip", 0.5}});
    recipe.comments["augment"] = "Set flip to 0 if left and right matter, as in writing.";
  }
  add_length(recipe, data, 32, 300, 8);
  recipe.keys.update({{"train.freeze_epochs", 1},
                      {"optimizer.name", "adamw"},
                      {"optimizer.lr", 5e-3},
                      {"optimizer.backbone_lr_scale", 0.4},
                      {"optimizer.weight_decay", 0.01},
                      {"schedule.name", "onecycle"}});
  return recipe;
}

StarterConfig for_masks(const DataFacts& data) {
  StarterConfig recipe;
  // A crop is a little smaller than its image, so that it can move.
  recipe.keys = {{"model.name", "unet"},
                 {"model.weights", kPretrained},
                 {"data.image_size", fitting_side(data.shorter_side * 2 / 3, 32, 256)},
                 {"augment.flip", 0.5},
                 {"augment.zoom", 0.3},
                 {"augment.color_jitter", 0.4}};
  recipe.comments = {
      {"model", "Its encoder is a ResNet-18, pretrained on ImageNet and downloaded once."},
      {"data", "Training takes crops of this size. Validation takes whole images."},
      {"augment", "If the images have no up and down, add vflip: 0.5 and degrees: 180."}};
  add_length(recipe, data, 8, 800, 10);
  recipe.keys.update({{"optimizer.name", "adamw"},
                      {"optimizer.lr", 2e-3},
                      {"optimizer.weight_decay", 0.05},
                      {"schedule.name", "cosine"},
                      {"schedule.warmup_epochs", 1}});
  return recipe;
}

StarterConfig for_boxes(const DataFacts& data) {
  StarterConfig recipe;
  recipe.keys = {
      {"model.name", "yolov5n"},  {"data.image_size", fitting_side(data.longer_side, 64, 320)},
      {"augment.mosaic", 1},      {"augment.zoom", 0.25},
      {"augment.translate", 0.1}, {"augment.hsv", {0.015, 0.3, 0.2}},
      {"augment.flip", 0.5}};
  recipe.comments = {
      {"model", "It starts from scratch. If you have YOLOv5's, add weights: yolov5n.pt."},
      {"data", "Small objects need a larger image_size, such as 640."},
      {"augment", "If the images have no up and down, add vflip: 0.5."}};
  add_length(recipe, data, 16, 720, 30);
  recipe.keys.update(
      {{"augment.mosaic_off_epochs", recipe.keys.at("train.epochs").get<int64_t>() / 6},
       {"train.clip_grad", 10},
       {"train.loss_gains", {0.05, 1.5, 1}},
       {"optimizer.name", "adamw"},
       {"optimizer.lr", 5e-3},
       {"optimizer.weight_decay", 0.05},
       {"schedule.name", "cosine"},
       {"schedule.warmup_epochs", 3},
       {"ema.decay", 0.97},
       {"ema.ramp_steps", 100}});
  return recipe;
}

}  // namespace

StarterConfig starter_config(const DataFacts& data) {
  if (data.task == "detection") return for_boxes(data);
  if (data.task == "segmentation") return for_masks(data);
  if (data.task == "classification" || data.task == "multilabel" || data.task == "regression") {
    return for_whole_images(data);
  }
  StarterConfig recipe;
  add_length(recipe, data, 32, 1000, 10);
  return recipe;
}

}  // namespace cairn
