#include "cairn/config/migration.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cairn/core/text.h"

namespace cairn {
namespace {

/// An empty second name means that the key is gone.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kFormat1Names{{
    {"augment.rand_deviation", "augment.rand_mstd"},
    {"augment.mix_chance", "augment.mixup_prob"},
    {"augment.cutmix_share", "augment.mixup_switch_prob"},
    {"schedule.rise", "schedule.pct_start"},
    {"data.reader_version", ""},
    {"schedule.warmup_extends", ""},
}};

/// The value that a run of format 1 had in effect for each key that it may lack. These never
/// change, whatever becomes of the defaults.
constexpr const char* kFormat1Defaults = R"({
  "model": {"script": null, "script_hash": "auto", "weights_hash": "auto", "weights_ema": false,
    "weights_prefix": null,
    "head": "auto", "drop_path": 0.0, "depth": "auto", "latent": "auto", "bn_eps": 1e-05,
    "reduced_tail": false, "encoder": "auto"},
  "data": {"images": null, "labels": null, "val_images": null, "val_labels": null,
    "class_names": null, "image_column": null, "label_column": null, "label_separator": null,
    "encoding": null, "val_split": null, "split_by": "auto", "split_seed": 0,
    "sampler": "shuffle", "shuffle_window": "auto", "extensions": "auto", "bad_images": "fail",
    "reduced_decoding": "auto", "frame_size": "auto", "downsample": 1, "channels": "auto",
    "white_level": "auto", "letterbox": "auto", "max_boxes": "auto", "cache": null,
    "cache_side": "auto", "delimiter": null, "uncertain_label": null, "split_column": "none",
    "val_rows": "auto", "group_column": null, "fold": null, "val_copies": "keep",
    "timeout_s": 60.0, "prepared": false, "padding": {}, "collate": null, "window": "auto",
    "float_levels": "auto", "normalise": "auto", "mask_values": "auto", "ignore_values": "auto",
    "target_mean": "auto", "target_std": "auto"},
  "augment": {"vflip": 0.0, "repeats": 1, "random_interpolation": false, "rand_ops": 0,
    "rand_magnitude": 9.0, "rand_mstd": 0.5, "rand_increasing": false, "color_jitter": 0.0,
    "erase": 0.0, "mixup": 0.0, "cutmix": 0.0, "mixup_prob": 1.0, "mixup_switch_prob": 0.5,
    "mixup_off_epoch": null, "mosaic": 0.0, "mosaic_off_epochs": 0, "zoom": 0.0, "translate": 0.0,
    "degrees": 0.0, "hue": 0.0, "hsv": [0.0, 0.0, 0.0]},
  "train": {"freeze_epochs": 0, "patience": null, "best_metric": "auto", "tf32": "convolutions",
    "loss": "cross_entropy", "bce_threshold": null, "bce_sum": false, "class_weights": {},
    "balance_classes": false, "loss_gains": [0.05, 1.0, 0.5], "empty_negatives": "auto",
    "clip_mode": "norm", "own_kernels": true, "gpu_kernels": "auto", "cuda_graphs": false,
    "reproducible": "same-layout", "time_limit_minutes": null, "max_steps": null,
    "higher_is_better": "auto", "metrics": {}, "dice_weight": 0.0},
  "optimizer": {"backbone_lr_scale": 1.0, "lr_scales": {}, "layer_decay": null},
  "schedule": {"warmup_steps": 0, "warmup_bias_lr": null, "warmup_momentum": null,
    "warmup_blend": false, "cooldown_epochs": 0, "pct_start": 0.3,
    "milestones": null, "noise": null},
  "ema": {"ramp_steps": null},
  "checkpoint": {"max_failures": 10, "max_outage_minutes": 60, "background": true,
    "pinned": false, "grace_period_s": 30},
  "memory": {"shard_state": "auto"},
  "dist": {"silence_s": 20},
  "log": {"tensorboard": true, "mlflow_experiment": null}})";

void rename_keys(Json& config) {
  for (const auto& [before, now] : kFormat1Names) {
    Json& section = config.at(before.substr(0, before.find('.')));
    const std::string_view name = before.substr(before.find('.') + 1);
    if (!section.contains(name)) continue;
    const Json value = section.at(name);
    section.erase(name);
    if (!now.empty()) section[now.substr(now.find('.') + 1)] = value;
  }
}

void add_missing_keys(Json& config) {
  const Json defaults = Json::parse(kFormat1Defaults);
  for (const auto& [section, keys] : defaults.items()) {
    for (const auto& [name, value] : keys.items()) config.at(section).emplace(name, Json(value));
  }
  config.emplace("trust", Json());
  // A run keeps these, and for a new one `auto` has come to mean something else.
  const auto settle = [&config](const char* section, const char* name, const Json& value) {
    if (Json& own = config.at(section).at(name); own == "auto") own = value;
  };
  settle("data", "extensions", {"jpg", "jpeg", "jpe", "jfif", "png"});
  settle("data", "split_by", "position");
  settle("data", "reduced_decoding", false);
  settle("train", "gpu_kernels", false);
  // It changes no bit, and was off only because it had no `auto`.
  if (Json& own = config.at("memory").at("activation_checkpointing"); own == false) own = "auto";
  if (config.at("task") == "detection" && config.at("data").at("letterbox") == "auto") {
    settle("data", "letterbox", false);
    settle("train", "empty_negatives", 0);
  }
}

void add_epoch_of_best(Json& manifest) {
  Json& progress = manifest.at("progress");
  if (progress.at("best").is_null()) return;
  const auto count = [](const Json& value) {
    return std::clamp<int64_t>(value.get<int64_t>(), 0, INT32_MAX);
  };
  const int64_t batch =
      std::max<int64_t>(count(manifest.at("config").at("train").at("global_batch")), 1);
  const int64_t epoch_steps =
      std::max<int64_t>(count(manifest.at("data").at("train").at("samples")) / batch, 1);
  const int64_t since = count(progress.at("step")) - count(progress.at("best").at("step"));
  const int64_t epoch = count(progress.at("epochs_done")) - since / epoch_steps;
  progress.at("best").emplace("epoch", Json(epoch));
}

/// Releases 0.1 and 0.2 both wrote version 1, so this goes by the fields that are there.
void migrate_from_format_1(Json& manifest, std::vector<std::string>& notes) {
  Json& config = manifest.at("config");
  const Json& schedule = config.at("schedule");
  if (schedule.at("warmup_prefix") == true && schedule.at("warmup_epochs") > 0 &&
      schedule.value("warmup_extends", Json()) != true) {
    notes.push_back(cat("schedule.warmup_prefix now adds the warmup's epochs to this run, so that ",
                        "the decay comes to its end; each step keeps its learning rate, and ",
                        "--stop-at-step ", manifest.at("progress").at("last_step"),
                        " ends the run where it would have ended"));
  }
  rename_keys(config);
  add_missing_keys(config);
  add_epoch_of_best(manifest);
}

}  // namespace

std::vector<std::string> migrate_manifest(Json& manifest) {
  std::vector<std::string> notes;
  if (manifest.at("format_version") < 2) migrate_from_format_1(manifest, notes);
  return notes;
}

void migrate_export(Json& description) {
  if (!description.contains("cairn_model")) return;
  const Json model = description.at("cairn_model");
  description.erase("cairn_model");
  if (!description["cairn_config"].is_object()) description["cairn_config"] = Json::object();
  description["cairn_config"]["model"] = model;
}

std::optional<std::string> migrate_key_name(const std::string& name) {
  for (const auto& [before, now] : kFormat1Names) {
    if (name == before) return now.empty() ? std::nullopt : std::optional(std::string(now));
  }
  return name;
}

}  // namespace cairn
