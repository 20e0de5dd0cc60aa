#include "cairn/commands/timm_arguments.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "cairn/config/key.h"
#include "cairn/config/reader.h"
#include "cairn/config/yaml.h"
#include "cairn/core/log.h"
#include "cairn/core/text_file.h"
#include "cairn/data/transforms/mixup.h"
#include "cairn/models/architectures.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/published.h"

namespace cairn {
namespace {

/// Null for what is neither a plain value nor a short list of those. A mapping stands for itself.
Json plain_value(const YAML::Node& node, bool may_be_list = true) {
  if (node.IsMap()) return node.size() > 0 ? Json("{...}") : Json();
  Json list;
  if (node.IsSequence() && may_be_list && node.size() <= 100) {
    for (const YAML::Node& item : node) list.push_back(plain_value(item, false));
  }
  if (!node.IsScalar()) return list;
  const std::string& text = node.Scalar();
  if (node.Tag() == "!") return text;  // It is in quotes.
  if (bool flag = false; YAML::convert<bool>::decode(node, flag)) return flag;
  if (const auto whole = parse_integer(text)) return *whole;
  if (const auto real = parse_real(text)) return *real;
  return text;
}

class TimmTranslator {
 public:
  TimmTranslator(const Json& args, std::string origin, const std::vector<std::string>& without)
      : args_(args), origin_(std::move(origin)), without_(without) {}

  Config translate(FileSystem& files) {
    static const std::map<std::string, std::string> kSame{
        {"seed", "seed"},
        {"drop", "model.dropout"},
        {"drop_path", "model.drop_path"},
        {"img_size", "data.image_size"},
        {"crop_pct", "data.crop_pct"},
        {"scale", "augment.scale"},
        {"ratio", "augment.ratio"},
        {"hflip", "augment.flip"},
        {"vflip", "augment.vflip"},
        {"reprob", "augment.erase"},
        {"mixup", "augment.mixup"},
        {"cutmix", "augment.cutmix"},
        {"mixup_prob", "augment.mixup_prob"},
        {"mixup_switch_prob", "augment.mixup_switch_prob"},
        {"epochs", "train.epochs"},
        {"batch_size", "train.micro_batch"},
        {"validation_batch_size", "train.val_batch"},
        {"smoothing", "train.label_smoothing"},
        {"clip_grad", "train.clip_grad"},
        {"lr", "optimizer.lr"},
        {"layer_decay", "optimizer.layer_decay"},
        {"weight_decay", "optimizer.weight_decay"},
        {"momentum", "optimizer.momentum"},
        {"opt_eps", "optimizer.eps"},
        {"opt_betas", "optimizer.betas"},
        {"warmup_epochs", "schedule.warmup_epochs"},
        {"warmup_lr", "schedule.warmup_lr"},
        {"warmup_prefix", "schedule.warmup_prefix"},
        {"min_lr", "schedule.min_lr"},
        {"decay_epochs", "schedule.decay_epochs"},
        {"decay_rate", "schedule.decay_rate"},
        {"model_ema_warmup", "ema.warmup"},
        {"workers", "data.workers"},
        {"grad_checkpointing", "memory.activation_checkpointing"}};
    check_types();
    take_model();
    for (const auto& [name, key] : kSame) set(key, get(name));
    take_data(files);
    take_augmentation();
    take_training();
    take_loss_and_clipping();
    refuse_the_rest();
    return config_;
  }

 private:
  Json get(const std::string& name) const { return args_.value(name, Json()); }

  std::string word(const std::string& name, const std::string& otherwise = "") const {
    const Json value = get(name);
    return value.is_string() && !value.get<std::string>().empty() ? value.get<std::string>()
                                                                  : otherwise;
  }

  int64_t count(const std::string& name, int64_t otherwise) const {
    return get(name).is_number_integer()
               ? std::clamp<int64_t>(get(name).get<int64_t>(), 0, 1'000'000)
               : otherwise;
  }

  void set(const std::string& key, const Json& value) {
    if (!value.is_null()) assign_key(config_, key, value, origin_);
  }

  /// The keys check the other arguments, but one of these would count as absent.
  void check_types() const {
    const auto require = [this](const char* kind, bool (Json::*is_kind)() const,
                                std::initializer_list<const char*> names) {
      for (const char* name : names) {
        const Json value = get(name);
        if (value.is_null() || (value.*is_kind)()) continue;
        refuse(origin_, ": ", name, " must be ", kind, ", not ", value.dump());
      }
    };
    require("true or false", &Json::is_boolean,
            {"pretrained", "no_aug", "amp", "sched_on_updates", "model_ema", "bce_loss"});
    require("a whole number", &Json::is_number_integer,
            {"batch_size", "world_size", "grad_accum_steps", "mixup_off_epoch"});
    require("a number", &Json::is_number, {"aug_repeats", "lr_base", "lr_base_size"});
    require("a list", &Json::is_array, {"input_size"});
    require("text", &Json::is_string,
            {"model", "data_dir", "train_split", "val_split", "initial_checkpoint", "interpolation",
             "train_interpolation", "pretrained_path", "class_map", "aa", "amp_dtype", "opt",
             "sched", "eval_metric"});
  }

  void take_model() {
    const std::string name = word("model");
    config_.model.name = name.substr(0, name.find('.'));
    const Json size = get("input_size");
    const bool is_whole = size.is_array() && size.size() == 3;
    if (is_whole && size[1] != size[2]) {
      set("data.image_size", Json::array({size[2], size[1]}));
    } else {
      set("data.image_size", size.is_array() && !size.empty() ? size.back() : Json(224));
    }
    if (is_whole && size[0] != 3) unsupported_["input_size"] = size.dump();
    if (!word("interpolation").empty()) set("data.interpolation", get("interpolation"));
    for (const std::string statistic : {"mean", "std"}) {
      const Json given = get(statistic);
      const bool is_one = given.is_array() && given.size() == 1;
      set("data." + statistic, is_one ? Json::array({given[0], given[0], given[0]}) : given);
    }
    set("model.drop_path", get("drop_connect"));
    if (!word("initial_checkpoint").empty()) set("model.weights", get("initial_checkpoint"));
    if (get("pretrained") != true || config_.model.weights) return;
    // Without a tag, timm takes the architecture's default weights.
    static const std::map<std::string, std::string> kDefaultTags{
        {"resnet18", ".a1_in1k"},
        {"resnet34", ".a1_in1k"},
        {"resnet50", ".a1_in1k"},
        {"mobilenetv3_large_100", ".ra_in1k"},
        {"vit_tiny_patch16_224", ".augreg_in21k_ft_in1k"},
        {"vit_small_patch16_224", ".augreg_in21k_ft_in1k"},
        {"vit_base_patch16_224", ".augreg2_in21k_ft_in1k"},
        {"vit_large_patch16_224", ".augreg_in21k_ft_in1k"}};
    if (!word("pretrained_path").empty()) {
      set("model.weights", get("pretrained_path"));
    } else if (name.find('.') != std::string::npos || kDefaultTags.contains(name)) {
      set("model.weights",
          cat("hf:timm/", name, kDefaultTags.contains(name) ? kDefaultTags.at(name) : ""));
    } else {
      unsupported_["pretrained"] = "without a tag in --model";
    }
  }

  void take_data(FileSystem& files) {
    const Path root = word("data_dir", word("data"));
    const auto find = [&](const std::vector<std::string>& names) -> Json {
      for (const std::string& name : names) {
        if (!root.empty() && files.is_folder(root / name)) return (root / name).string();
      }
      return nullptr;
    };
    set("data.train", find({word("train_split", "train"), "training"}));
    if (const Path map = word("class_map"); !map.empty()) {
      set("data.class_names", (files.is_file(map) ? map : root / map).string());
    }
    set("data.val", find({word("val_split", "validation"), "val", "valid", "eval", "evaluation"}));
  }

  void take_augmentation() {
    if (count("mixup_off_epoch", 0) > 0) set("augment.mixup_off_epoch", get("mixup_off_epoch"));
    if (get("aug_repeats").is_number() && get("aug_repeats") > 1) {
      const auto repeats = get("aug_repeats").get<double>();
      if (repeats == std::floor(repeats)) {
        set("augment.repeats", std::llround(repeats));
      } else {
        unsupported_["aug_repeats"] = cat(repeats);
      }
    }
    if (get("no_aug") == true) {
      set("augment.crop", "none");
      set("augment.flip", 0);
      set("augment.vflip", 0);
      set("augment.erase", 0);
      return;
    }
    set("augment.crop", "random_resized");
    const std::string filter = word("train_interpolation", "random");
    set("augment.random_interpolation", filter == "random");
    if (filter != "random" && filter != word("interpolation", "bicubic")) {
      unsupported_["train_interpolation"] = filter;
    }
    const std::string policy = word("aa").substr(0, 200);
    if (policy.empty()) set("augment.color_jitter", get("color_jitter"));
    if (!policy.starts_with("rand")) {
      if (!policy.empty()) unsupported_["aa"] = policy;
      return;
    }
    set("augment.rand_ops", 2);
    set("augment.rand_magnitude", 10);
    set("augment.rand_mstd", 0);
    static const std::map<std::string, std::string> kOptions{
        {"n", "augment.rand_ops"}, {"m", "augment.rand_magnitude"}, {"mstd", "augment.rand_mstd"}};
    std::istringstream options(policy.substr(std::min<size_t>(5, policy.size())));
    for (std::string option; std::getline(options, option, '-');) {
      const size_t digit = std::min(option.find_first_of("0123456789"), option.size());
      const auto key = kOptions.find(option.substr(0, digit));
      if (key != kOptions.end()) {
        set(key->second, option.substr(digit));
      } else if (option.starts_with("inc")) {
        set("augment.rand_increasing", true);  // As in timm, whatever number follows.
      } else {
        unsupported_["aa"] = option;
      }
    }
  }

  void take_training() {
    set("train.global_batch",
        count("batch_size", 128) * count("world_size", 1) * count("grad_accum_steps", 1));
    if (get("amp") == true) {
      set("train.precision", word("amp_dtype") == "bfloat16" ? "bf16" : "fp16");
    }
    std::string optimizer = lowercase(word("opt", "sgd"));
    std::erase(optimizer, '_');
    set("optimizer.name", optimizer == "nesterov" ? "sgd" : optimizer);
    set("schedule.name", word("sched") == "none" ? "constant" : word("sched", "cosine"));
    if (config_.schedule.name == "multistep") set("schedule.milestones", get("decay_milestones"));
    set("schedule.update", get("sched_on_updates") == true ? "step" : "epoch");
    const Json noise = get("lr_noise");
    set("schedule.noise",
        noise.is_array() && noise.size() == 1 ? Json::array({noise[0], 1}) : noise);
    if (get("model_ema") == true) set("ema.decay", get("model_ema_decay"));
    if (config_.schedule.name == "cosine") set("schedule.cooldown_epochs", get("cooldown_epochs"));
    if (word("eval_metric", "top1") != "top1") set("train.best_metric", get("eval_metric"));
  }

  void take_loss_and_clipping() {
    if (get("bce_loss") == true) {
      set("train.loss", "bce");
      set("train.bce_threshold", get("bce_target_thresh"));
      set("train.bce_sum", get("bce_sum"));
      // timm takes the plain cross-entropy unless there is smoothing or mixing.
      if (config_.train.label_smoothing == 0 && !mixes(config_.augment)) {
        for (const char* key : {"train.loss", "train.bce_threshold", "train.bce_sum"}) reset(key);
      }
    }
    if (config_.train.clip_grad) set("train.clip_mode", get("clip_mode"));
  }

  void reset(const std::string& name) {
    for (const Key& key : bind_keys(config_)) {
      if (key.name == name) key.set(key.default_value);
    }
    config_.origins.erase(name);
  }

  void refuse_the_rest() {
    // An argument, its default, and the keys that would mean something else without it.
    static const Json kLacking = Json::parse(R"([
        ["jsd_loss", false], ["aug_splits", 0], ["bce_pos_weight", null],
        ["remode", "pixel", "augment.erase"], ["recount", 1, "augment.erase"],
        ["resplit", false, "augment.erase"],
        ["mixup_mode", "batch", "augment.mixup", "augment.cutmix"],
        ["cutmix_minmax", null, "augment.cutmix"],
        ["grayscale_prob", null], ["gaussian_blur_prob", null],
        ["color_jitter_prob", null, "augment.color_jitter"],
        ["train_crop_mode", "rrc", "augment.scale", "augment.ratio"],
        ["drop_block", null], ["gp", null], ["in_chans", 3], ["head_init_scale", null],
        ["head_init_bias", null], ["layer_decay_min_scale", 0], ["layer_decay_no_opt_scale", null],
        ["lr_cycle_limit", 1], ["lr_k_decay", 1], ["lr_noise_pct", 0.67, "schedule.noise"],
        ["epoch_repeats", 0], ["sync_bn", false], ["bn_momentum", null], ["bn_eps", null],
        ["split_bn", false], ["lr_cycle_mul", 1], ["lr_noise_std", 1, "schedule.noise"], ["start_epoch", 0],
        ["tta", 0], ["input_img_mode", "RGB"], ["model_dtype", "float32"], ["naflex_loader", false],
        ["kd_model_name", null], ["train_num_samples", null],
        ["dataset", ""], ["model_kwargs", null], ["opt_kwargs", null]])");
    for (const Json& entry : kLacking) {
      const Json value = get(entry[0]);
      if (value.is_null() || value == entry[1]) continue;
      std::string& text = unsupported_[entry[0]] = value.dump();
      for (size_t i = 2; i < entry.size(); ++i) {
        reset(entry[i]);
        text += cat(" (and so without ", entry[i].get<std::string>(), ")");
      }
    }
    std::vector<std::string> all;
    std::vector<std::string> unconfirmed;
    for (const auto& [name, text] : unsupported_) {
      std::string flag = name;
      std::ranges::replace(flag, '_', '-');
      all.push_back(cat("--", flag, " ", text));
      if (std::ranges::count(without_, name) + std::ranges::count(without_, flag) == 0) {
        unconfirmed.push_back(flag);
      }
    }
    if (!unconfirmed.empty()) {
      refuse(origin_,
             ": Cairn lacks these of timm's arguments, which change the result: ", join(all, ", "),
             "; to go on all the same, add --without ", join(unconfirmed, ","));
    }
    if (!all.empty()) log::info("going on without ", join(all, ", "));
  }

  const Json& args_;
  std::string origin_;
  Config config_;
  const std::vector<std::string>& without_;
  /// Each argument that Cairn lacks, with what there is to say of it.
  std::map<std::string, std::string> unsupported_;
};

}  // namespace

Json with_timm_defaults(const Json& args, const std::string& origin) {
  if (!args.is_object()) refuse(origin, " does not hold the arguments of timm's train.py");
  // Those of timm 1.0, where they are not Cairn's.
  Json all = Json::parse(R"({"seed": 42, "batch_size": 128, "epochs": 300, "weight_decay": 2e-5,
      "lr_base": 0.1, "warmup_epochs": 5, "decay_epochs": 90, "decay_milestones": [90, 180, 270],
      "color_jitter": 0.4, "smoothing": 0.1, "model_ema_decay": 0.9998})");
  all.update(args);
  return all;
}

Config config_from_timm(FileSystem& files, const Json& args, const std::string& origin,
                        const std::vector<std::string>& without) {
  return TimmTranslator(args, origin, without).translate(files);
}

Json read_timm_arguments(FileSystem& files, const Path& path) {
  constexpr uint64_t kMaxBytes = uint64_t{256} << 10U;
  Json args;
  try {
    const YAML::Node all = load_yaml(read_text_file(files, path, kMaxBytes, kUtf8)).front();
    if (!all.IsMap()) return args;
    for (const auto& entry : all) args[entry.first.Scalar()] = plain_value(entry.second);
  } catch (const YAML::Exception& error) {
    refuse(path, ":", error.mark.line + 1, ": this is not YAML: ", error.msg);
  }
  return args.contains("model") && args.at("model") != "{...}" ? args : Json();
}

void take_timm_preprocessing(FileSystem& files, Config& config, const Json& args) {
  const Json given = args.value("model", Json());
  const std::string name = given.is_string() ? given.get<std::string>() : "";
  constexpr std::array kKeys{"data.mean", "data.std", "data.crop_pct", "data.interpolation"};
  if (std::ranges::all_of(kKeys, [&](const char* key) { return config.is_set(key); })) return;
  const std::vector<std::string>& task_keys = find_task(config).own_keys;
  if (name.find('.') != std::string::npos) {
    const std::string source = "hf:timm/" + name;
    Json description;
    try {
      description = describe_published(files, source);
    } catch (const Error& error) {
      refuse(
          "timm took its preprocessing from ", name, ", but ", error.what(),
          "; set data.mean, data.std, data.crop_pct and data.interpolation as its model card says");
    }
    take_preprocessing(config, description, source, task_keys);
    return;
  }
  // These are of the default weights of the models that Cairn has built in. A file has its own.
  Json values = {{"interpolation", "bicubic"},
                 {"crop_pct", name.starts_with("resnet") ? 0.95 : 0.875}};
  if (name.starts_with("vit_")) {
    values.update({{"crop_pct", 0.9}, {"mean", {0.5, 0.5, 0.5}}, {"std", {0.5, 0.5, 0.5}}});
  }
  if (const auto& saved_use = find_architecture(config).saved_use) {
    values.update(saved_use(config).preprocessing);
  }
  take_preprocessing(config, {{"pretrained_cfg", values}}, "timm's " + name, task_keys);
}

void scale_timm_rate(Config& config, const Json& args) {
  const Json base = args.value("lr_base", Json());
  const Json size = args.value("lr_base_size", Json(256));
  if (config.optimizer.lr || !base.is_number() || !size.is_number()) return;
  const std::string& name = config.optimizer.name;
  const Json scale = args.value("lr_base_scale", Json());
  const bool takes_root =
      scale == "sqrt" || (scale != "linear" && (name.starts_with("adam") || name == "lamb"));
  const double ratio = static_cast<double>(config.train.global_batch) / size.get<double>();
  assign_key(config, "optimizer.lr", base.get<double>() * (takes_root ? std::sqrt(ratio) : ratio),
             "timm's --lr-base");
}

}  // namespace cairn
