#include "cairn/weights/published.h"

#include <algorithm>
#include <array>

#include "cairn/config/key.h"
#include "cairn/config/migration.h"
#include "cairn/config/reader.h"
#include "cairn/hub/hub.h"
#include "cairn/models/architectures.h"

namespace cairn {
namespace {

constexpr std::array kPreprocessing{"mean", "std", "crop_pct", "interpolation"};

/// The first of the files that the model has.
Path find_published(FileSystem& files, const std::string& source,
                    const std::vector<std::string>& names) {
  std::optional<HubRepository> hub;
  if (is_hub_name(source)) hub.emplace(files, source);
  for (const std::string& name : names) {
    const auto path = hub ? hub->fetch(name) : Path(source) / name;
    if (path && files.is_file(*path)) return *path;
  }
  if (hub) hub->report_missing(join(names, " or "));
  refuse(source, " has no ", join(names, " or "), "; check the name");
}

/// timm has the settings of its own models built in, so it downloads only their weights.
Json describe_by_name(const std::string& source) {
  constexpr int kImageNetClasses = 1000;
  const std::string name = source.substr(source.find('/') + 1);
  const bool is_timms = source.find(":timm/") != std::string::npos;
  return {{"architecture", is_timms ? name.substr(0, name.find_first_of(".@")) : ""},
          {"num_classes", kImageNetClasses},
          {"pretrained_cfg", nullptr}};
}

void take_unset(Config& config, const Json& values, const std::string& source,
                const std::vector<std::string>& task_keys) {
  const auto uses = [&](const std::string& key) { return std::ranges::count(task_keys, key) > 0; };
  if (!uses("data.mean")) return;  // The task does not normalise its images as timm does.
  for (const char* name : kPreprocessing) {
    const std::string key = cat("data.", name);
    const bool is_set = config.is_set(key) && (key != "data.crop_pct" || config.data.crop_pct);
    const bool applies = key == "data.interpolation" || uses(key);
    if (values.is_null() && applies && !is_set) {
      refuse("the cache has no config.json of ", source,
             ", so its preprocessing is not known; set data.mean, ",
             "data.std, data.crop_pct and data.interpolation as its model card says, or run once "
             "online");
    }
    if (values.contains(name) && applies && !is_set) {
      assign_key(config, key, values.at(name), source);
    }
  }
}

/// The keys on which the weights depend and which are not at their defaults, by their full names.
/// Of a program's own keys, those are all that a resume does not leave free.
Json settings_of_model(Config config) {
  Json settings = Json::object();
  for (const Key& key : bind_keys(config)) {
    const bool is_programs = config.custom.contains(key.name) && key.on_resume != OnResume::kFree;
    const bool matters =
        key.describes_model || key.name == "task" || key.name == "model.script_hash";
    if (is_programs || (matters && !key.is_default())) settings[key.name] = key.get();
  }
  return settings;
}

}  // namespace

bool is_published_model(FileSystem& files, const std::string& source) {
  return is_hub_name(source) || files.is_file(Path(source) / "config.json");
}

Json describe_published(FileSystem& files, const std::string& source) {
  Path path;
  if (is_hub_name(source)) {
    HubRepository hub(files, source);
    const auto fetched = hub.fetch("config.json");
    if (!fetched && hub.is_offline()) return describe_by_name(source);
    if (!fetched) hub.report_missing("config.json");
    path = *fetched;
  } else {
    path = find_published(files, source, {"config.json"});
  }
  Json description = parse_json<nlohmann::json>(read_file(files, path, uint64_t{16} << 20U));
  if (!description.is_object() || !description["architecture"].is_string()) {
    refuse(source, " is not a timm model: its config.json names no architecture");
  }
  migrate_export(description);
  // Older files have the preprocessing at the top.
  if (!description["pretrained_cfg"].is_object()) description["pretrained_cfg"] = Json(description);
  return description;
}

Path published_weights(FileSystem& files, const std::string& source) {
  return find_published(files, source, {"model.safetensors", "pytorch_model.bin"});
}

void take_preprocessing(Config& config, const Json& description, const std::string& source,
                        const std::vector<std::string>& task_keys) {
  take_unset(config, description.at("pretrained_cfg"), source, task_keys);
}

void take_preprocessing(Config& config, const Config& saved, const std::string& source,
                        const std::vector<std::string>& task_keys) {
  take_unset(config, config_to_json(saved).at("data"), source, task_keys);
}

Config config_of_published(const Json& description, const std::string& source) {
  Config config;
  assign_key(config, "model.name", description.at("architecture"), source);
  const Json& published = description.at("pretrained_cfg");
  const Json size = published.contains("input_size") ? published.at("input_size") : Json();
  if (size.is_array() && size.size() == 3) {
    assign_key(config, "data.image_size",
               size[1] == size[2] ? size[2] : Json::array({size[2], size[1]}), source);
    if (size[0] != 3) {
      assign_key(config, "data.channels", size[0], source);
      assign_key(config, "data.float_levels", true, source);
    }
  }
  const Json own = description.value("cairn_config", Json::object());
  for (const auto& [key, value] : own.items()) assign_key(config, key, value, source);
  return config;
}

std::vector<std::string> published_classes(const Json& description) {
  constexpr int64_t kMaxClasses = 1'000'000;
  const Json count = description.value("num_classes", Json());
  if (!count.is_number_integer() || count < 1 || count > kMaxClasses) {
    refuse("its config.json has no num_classes from 1 to ", kMaxClasses);
  }
  const Json names = description.value("label_names", Json());
  std::vector<std::string> classes;
  for (size_t i = 0; i < count; ++i) {
    const bool is_named = names.is_array() && i < names.size() && names.at(i).is_string();
    classes.push_back(is_named ? names.at(i).get<std::string>() : cat(i));
  }
  return classes;
}

Json describe_for_cairn(const Config& config, const std::vector<std::string>& classes) {
  return {{"architecture", config.model.name},
          {"num_classes", classes.size()},
          {"label_names", classes},
          {"pretrained_cfg",
           {{"mean", config.data.mean},
            {"std", config.data.std},
            {"interpolation", config.data.interpolation}}},
          {"cairn_config", settings_of_model(config)}};
}

Json describe_for_timm(const Config& config, const std::vector<std::string>& classes) {
  const int64_t width = config.data.image_width();
  const int64_t height = config.data.image_height();
  const int64_t channels = config.data.input_channels();
  Json preprocessing = {{"input_size", {channels, height, width}},
                        {"crop_mode", "center"},
                        {"num_classes", classes.size()}};
  const Json data = config_to_json(config).at("data");
  for (const char* name : kPreprocessing) preprocessing[name] = data.at(name);
  Json description = {{"architecture", config.model.name},
                      {"num_classes", classes.size()},
                      {"label_names", classes},
                      {"pretrained_cfg", preprocessing}};
  if (find_architecture(config).is_built_for_size) {
    description["model_args"]["img_size"] =
        width == height ? Json(width) : Json::array({height, width});
  }
  if (channels != 3) description["model_args"]["in_chans"] = channels;
  Json own = settings_of_model(config);
  for (const char* timms : {"data.image_size", "data.crop_pct", "data.interpolation"}) {
    own.erase(timms);
  }
  if (!own.empty()) description["cairn_config"] = own;
  return description;
}

}  // namespace cairn
