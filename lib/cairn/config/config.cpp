#include "cairn/config/config.h"

#include <algorithm>
#include <cmath>

#include "cairn/config/key.h"
#include "cairn/core/file_system.h"

namespace cairn {
namespace {

Json::json_pointer pointer_to(const std::string& name) {
  std::string path = "/" + name;
  std::ranges::replace(path, '.', '/');
  return Json::json_pointer(path);
}

void require_rising(const Config& config, const std::string& key, const std::vector<double>& pair) {
  if (pair.front() > pair.back()) {
    config.refuse_key(key, "must have the smaller number first: [", pair.back(), ", ", pair.front(),
                      "]");
  }
}

void validate_schedule(const Config& config) {
  const ScheduleConfig& schedule = config.schedule;
  if (schedule.noise) require_rising(config, "schedule.noise", *schedule.noise);
  if (schedule.name != "cosine" && schedule.name != "linear") {
    refuse_unless_default(config, {"schedule.cooldown_epochs"}, "this schedule.name");
  }
  if (schedule.warmup_prefix) {
    refuse_unless_default(config, {"schedule.warmup_steps", "schedule.warmup_blend"},
                          "a run with schedule.warmup_prefix");
  }
  const OptimizerConfig& optimizer = config.optimizer;
  if ((optimizer.name != "sgd" && optimizer.name != "momentum") || optimizer.momentum == 0) {
    refuse_unless_default(config, {"schedule.warmup_momentum"}, "this optimizer");
  }
  if (optimizer.lr && schedule.min_lr > *optimizer.lr) {
    config.refuse_key("schedule.min_lr", "is ", schedule.min_lr, ", above optimizer.lr (",
                      *optimizer.lr, "); lower it");
  }
}

}  // namespace

Config::Config() {
  for (const Key& key : bind_keys(*this)) key.set(key.default_value);
}

int64_t Config::total_epochs() const {
  const bool adds_warmup = schedule.warmup_prefix && schedule.warmup_extends.value_or(true);
  const double warmup = adds_warmup ? std::min(std::ceil(schedule.warmup_epochs), 1e6) : 0;
  return train.epochs + static_cast<int64_t>(warmup) + schedule.cooldown_epochs;
}

Json config_to_json(const Config& config) {
  Config copy = config;
  Json json;
  for (const Key& key : bind_keys(copy)) json[pointer_to(key.name)] = key.get();
  return json;
}

Config config_from_json(const Json& json, const std::string& origin) {
  Config config;
  for (const Key& key : bind_keys(config)) {
    // A key that an earlier release lacked stays at its default.
    for (const std::string& alias : key.aliases) {
      if (json.contains(pointer_to(alias))) key.set(json.at(pointer_to(alias)));
    }
    if (json.contains(pointer_to(key.name))) key.set(json.at(pointer_to(key.name)));
    if (key.get() != key.default_value) config.origins[key.name] = origin;
  }
  return config;
}

std::vector<std::string> unknown_keys(const Json& json) {
  std::vector<std::string> names;
  for (const auto& [section, value] : json.items()) {
    if (!value.is_object()) continue;
    for (const auto& member : value.items()) names.push_back(section + "." + member.key());
  }
  Config config;
  for (const Key& key : bind_keys(config)) {
    std::erase_if(names, [&key](const std::string& name) { return key.is_called(name); });
  }
  return names;
}

void refuse_unless_default(const Config& config, const std::vector<std::string>& keys,
                           const std::string& user) {
  Config copy = config;
  for (const Key& key : bind_keys(copy)) {
    if (std::ranges::count(keys, key.name) > 0 && key.get() != key.default_value) {
      config.refuse_key(key.name, "does not apply to ", user, "; remove it");
    }
  }
}

void validate(const Config& config, const std::string& source) {
  Config copy = config;
  for (const Key& key : bind_keys(copy)) {
    if (key.required && key.get() == key.default_value) {
      refuse(source, ": ", key.name, " is missing, and has no default; add it, or pass --set ",
             key.name, "=...");
    }
  }
  if (config.data.cache && is_bucket_path(*config.data.cache)) {
    config.refuse_key("data.cache", "must be on a disk, not in a bucket");
  }
  require_rising(config, "augment.scale", config.augment.scale);
  require_rising(config, "augment.ratio", config.augment.ratio);
  if (config.data.val && config.data.val_split) {
    config.refuse_key("data.val_split", "takes the place of data.val; set one of them to null");
  }
  if (config.train.patience && !config.data.val && !config.data.val_split) {
    config.refuse_key("train.patience", "needs scores; set data.val or data.val_split");
  }
  if (config.train.loss != "bce") {
    refuse_unless_default(config, {"train.bce_threshold", "train.bce_sum"}, "this train.loss");
  }
  if (!config.train.clip_grad) {
    refuse_unless_default(config, {"train.clip_mode"}, "a run without train.clip_grad");
  }
  if (config.ema.warmup) refuse_unless_default(config, {"ema.ramp_steps"}, "a run with ema.warmup");
  if (config.train.cuda_graphs && config.memory.activation_checkpointing) {
    config.refuse_key("train.cuda_graphs", "does not go with activation checkpointing");
  }
  if (config.train.is_any_layout() && !config.train.deterministic) {
    config.refuse_key("train.deterministic", "must be true under train.reproducible: any-layout");
  }
  validate_schedule(config);
}

}  // namespace cairn
