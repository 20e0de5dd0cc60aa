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

}  // namespace

Config::Config() {
  for (const Key& key : bind_keys(*this)) key.set(key.default_value);
}

int64_t Config::total_epochs() const {
  const double warmup =
      schedule.warmup_prefix ? std::min(std::ceil(schedule.warmup_epochs), 1e6) : 0;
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
    // A program may have registered the key only after the run began.
    if (json.contains(pointer_to(key.name))) key.set(json.at(pointer_to(key.name)));
    if (!key.is_default()) config.origins[key.name] = origin;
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
    std::erase(names, key.name);
  }
  return names;
}

void refuse_unless_default(const Config& config, const std::vector<std::string>& keys,
                           const std::string& user) {
  Config copy = config;
  for (const Key& key : bind_keys(copy)) {
    if (std::ranges::count(keys, key.name) > 0 && !key.is_default()) {
      config.refuse_key(key.name, "does not apply to ", user, "; remove it");
    }
  }
}

std::vector<std::string> keys_for(const std::vector<Feature>& features) {
  Config config;
  std::vector<std::string> names;
  for (const Key& key : bind_keys(config)) {
    if (std::ranges::count(features, key.feature) > 0) names.push_back(key.name);
  }
  return names;
}

void require_keys(const std::vector<std::string>& names, const std::string& owner) {
  Config config;
  std::vector<std::string> known;
  for (const Key& key : bind_keys(config)) known.push_back(key.name);
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    fail("the own_keys of ", owner, " have ", in_quotes(name), ", which is no key",
         closest(name, known) ? "; " + suggest(name, known) : "");
  }
}

void resolve_sticky_keys(Config& config, std::optional<Config> saved) {
  const std::vector<Key> keys = bind_keys(config);
  const std::vector<Key> kept = saved ? bind_keys(*saved) : std::vector<Key>();
  for (size_t i = 0; i < keys.size(); ++i) {
    const Key& key = keys[i];
    if (key.sticky && key.is_default()) key.set(saved ? kept[i].get() : *key.sticky);
  }
}

void validate(const Config& config, const std::string& source) {
  Config copy = config;
  for (const Key& key : bind_keys(copy)) {
    if (key.required && key.is_default()) {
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
  if (const auto& fold = config.data.fold) {
    const double share = config.data.val_split.value_or(1);
    const int64_t folds = std::llround(1 / share);
    if (folds < 2 || std::abs(static_cast<double>(folds) * share - 1) > 0.05 || *fold >= folds) {
      config.refuse_key("data.fold",
                        "counts from 0, and needs a data.val_split of one over the number of "
                        "folds, such as 0.2 for the folds 0 to 4");
    }
  }
  if (config.data.group_column &&
      (config.data.split_by == "name" || config.data.split_by == "position")) {
    config.refuse_key("data.group_column",
                      "does not go with data.split_by: ", *config.data.split_by,
                      "; set that to group");
  }
  if (config.train.patience && !config.data.val && !config.data.val_split) {
    config.refuse_key("train.patience", "needs scores; set data.val or data.val_split");
  }
  if (config.train.cuda_graphs && config.memory.activation_checkpointing == true) {
    config.refuse_key("train.cuda_graphs", "does not go with activation checkpointing");
  }
  if (config.train.is_any_layout() && !config.train.deterministic) {
    config.refuse_key("train.deterministic", "must be true under train.reproducible: any-layout");
  }
  if (config.schedule.noise) require_rising(config, "schedule.noise", *config.schedule.noise);
}

}  // namespace cairn
