#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/error.h"
#include "cairn/core/json.h"

// Each member is the config key of the same name, and `cairn keys` gives its default, range and
// meaning. An empty optional stands for `auto` or `null`.
namespace cairn {

struct ModelConfig {
  std::string name;
  std::optional<std::string> script;
  std::optional<std::string> script_hash;
  std::optional<std::string> weights;
  std::optional<std::string> weights_hash;
  bool weights_ema{};
  std::optional<std::string> weights_prefix;
  std::optional<std::string> head;
  double dropout{};
  double drop_path{};
  std::optional<int64_t> width;
  std::optional<int64_t> depth;
  std::optional<int64_t> latent;
  std::optional<std::string> encoder;
  bool batch_norm{};
  double bn_eps{};
  bool reduced_tail{};
};

struct DataConfig {
  std::string train;
  std::optional<std::string> val;
  /// Where `train` or `val` is a list, these are its entries after the first.
  std::vector<std::string> more_train;
  std::vector<std::string> more_val;
  std::optional<std::string> images;
  std::optional<std::string> labels;
  std::optional<std::string> val_images;
  std::optional<std::string> val_labels;
  std::optional<std::string> class_names;
  std::optional<std::string> image_column;
  std::optional<std::string> label_column;
  /// Where `label_column` is a list, these are its entries after the first.
  std::vector<std::string> more_label_columns;
  std::optional<std::string> label_separator;
  std::optional<int64_t> uncertain_label;
  std::optional<std::string> split_column;
  std::optional<std::string> val_rows;
  std::optional<std::string> group_column;
  std::optional<std::string> encoding;
  std::optional<std::string> delimiter;
  std::optional<double> val_split;
  std::optional<std::string> split_by;
  int64_t split_seed{};
  std::optional<int64_t> fold;
  std::optional<std::string> val_copies;
  std::string sampler;
  std::optional<int64_t> shuffle_window;
  std::optional<std::vector<std::string>> extensions;
  std::string bad_images;
  std::optional<bool> reduced_decoding;
  std::optional<int64_t> image_size;
  /// Where `image_size` is a list, it has the width, and this has the height.
  std::vector<int64_t> more_image_size;
  std::optional<std::vector<int64_t>> window;
  std::optional<double> crop_pct;
  std::optional<bool> letterbox;
  std::optional<int64_t> max_boxes;
  std::optional<std::vector<int64_t>> frame_size;
  int64_t downsample{};
  std::optional<int64_t> channels;
  std::optional<bool> float_levels;
  std::optional<double> white_level;
  std::string interpolation;
  std::vector<double> mean;
  std::vector<double> std;
  std::optional<std::string> normalise;
  std::optional<std::vector<std::string>> mask_values;
  std::optional<std::vector<std::string>> ignore_values;
  std::optional<std::vector<double>> target_mean;
  std::optional<std::vector<double>> target_std;
  std::optional<std::string> cache;
  std::optional<int64_t> cache_side;
  std::optional<int64_t> workers;
  int64_t prefetch{};
  double timeout_s{};
  bool prepared{};
  std::map<std::string, double> padding;
  std::optional<std::string> collate;

  /// `image_size`, which must be resolved.
  int64_t image_width() const { return image_size.value(); }
  int64_t image_height() const {
    return more_image_size.empty() ? image_width() : more_image_size.front();
  }
  void set_image_size(int64_t width, int64_t height) {
    image_size = width;
    more_image_size.assign(height == width ? 0 : 1, height);
  }
  /// Those of the model's input, for any task but the autoencoder.
  int64_t input_channels() const { return channels.value_or(3); }
  bool has_levels() const { return float_levels == true; }

  /// `frame_size`, which must be resolved, after downsampling.
  int64_t frame_width() const { return (frame_size.value()[0] + downsample - 1) / downsample; }
  int64_t frame_height() const { return (frame_size.value()[1] + downsample - 1) / downsample; }
};

struct AugmentConfig {
  std::optional<std::string> crop;
  std::vector<double> scale;
  std::vector<double> ratio;
  int64_t padding{};
  std::optional<double> flip;
  double vflip{};
  int64_t repeats{};
  bool random_interpolation{};
  double color_jitter{};
  double hue{};
  int64_t rand_ops{};
  double rand_magnitude{};
  double rand_mstd{};
  bool rand_increasing{};
  double erase{};
  double mixup{};
  double cutmix{};
  double mixup_prob{};
  double mixup_switch_prob{};
  std::optional<int64_t> mixup_off_epoch;
  double mosaic{};
  int64_t mosaic_off_epochs{};
  double zoom{};
  double translate{};
  double degrees{};
  std::vector<double> hsv;
};

struct TrainConfig {
  int64_t epochs{};
  std::optional<int64_t> max_steps;
  int64_t freeze_epochs{};
  std::optional<int64_t> patience;
  std::optional<std::string> best_metric;
  std::optional<bool> higher_is_better;
  std::map<std::string, std::string> metrics;
  int64_t global_batch{};
  std::optional<int64_t> micro_batch;
  std::optional<int64_t> val_batch;
  std::string precision;
  std::string tf32;
  double label_smoothing{};
  std::string loss;
  std::optional<double> bce_threshold;
  bool bce_sum{};
  double dice_weight{};
  std::map<std::string, double> class_weights;
  bool balance_classes{};
  std::vector<double> loss_gains;
  std::optional<int64_t> empty_negatives;
  std::optional<double> clip_grad;
  std::string clip_mode;
  bool deterministic{};
  bool own_kernels{};
  std::optional<bool> gpu_kernels;
  bool cuda_graphs{};
  std::optional<std::string> reproducible;
  int64_t max_skipped_steps{};
  std::optional<double> time_limit_minutes;

  bool is_any_layout() const { return reproducible == "any-layout"; }
};

struct OptimizerConfig {
  std::string name;
  std::optional<double> lr;
  double backbone_lr_scale{};
  std::map<std::string, double> lr_scales;
  std::optional<double> layer_decay;
  double weight_decay{};
  double momentum{};
  std::optional<std::vector<double>> betas;
  std::optional<double> eps;
};

struct ScheduleConfig {
  std::string name;
  std::string update;
  double warmup_epochs{};
  int64_t warmup_steps{};
  double warmup_lr{};
  std::optional<double> warmup_bias_lr;
  std::optional<double> warmup_momentum;
  bool warmup_blend{};
  bool warmup_prefix{};
  int64_t cooldown_epochs{};
  double min_lr{};
  double decay_epochs{};
  std::optional<std::vector<double>> milestones;
  double decay_rate{};
  double pct_start{};
  std::optional<std::vector<double>> noise;
};

struct EmaConfig {
  std::optional<double> decay;
  bool warmup{};
  std::optional<double> ramp_steps;
  bool on_host{};
};

struct ScalerConfig {
  double initial_scale{};
  int64_t growth_interval{};
};

struct CheckpointConfig {
  int64_t every_steps{};
  double every_minutes{};
  int64_t keep{};
  bool background{};
  bool pinned{};
  int64_t max_failures{};
  double max_outage_minutes{};
  double grace_period_s{};
};

struct MemoryConfig {
  std::optional<int64_t> limit;
  std::optional<std::vector<int64_t>> limit_by_rank;
  std::optional<bool> activation_checkpointing;
  std::optional<bool> shard_state;
};

struct DistConfig {
  std::string backend;
  double bucket_mb{};
  double timeout_s{};
  double silence_s{};
};

struct LogConfig {
  int64_t every_steps{};
  bool tensorboard{};
  std::optional<std::string> mlflow_experiment;
};

/// The value of every key. Cairn does not change a config after it has passed it to your code as
/// `const`, so any thread may read it.
struct Config {
  /// Makes a config with every key at its default.
  Config();

  int64_t seed{};
  std::string output;
  std::string device;
  std::optional<std::vector<int64_t>> device_map;
  std::optional<int64_t> threads;
  std::string task;
  std::optional<std::string> trust;
  std::vector<std::string> more_trust;  ///< Where `trust` is a list, its entries after the first.
  ModelConfig model;
  DataConfig data;
  AugmentConfig augment;
  TrainConfig train;
  OptimizerConfig optimizer;
  ScheduleConfig schedule;
  EmaConfig ema;
  ScalerConfig scaler;
  CheckpointConfig checkpoint;
  MemoryConfig memory;
  DistConfig dist;
  LogConfig log;

  /// Returns `train.epochs` with those that the schedule adds before and after them.
  int64_t total_epochs() const;

  /// The values of the keys that `register_key` has added, by their full names.
  std::map<std::string, Json> custom;

  /// Returns the value of a key that `register_key<T>` has added. It throws `Error` for any other.
  template <class T>
  T get(const std::string& key) const {
    const auto found = custom.find(key);
    if (found == custom.end()) fail("this program has not registered the key ", in_quotes(key));
    return found->second.get<T>();
  }

  /// Where each key that is not at its default was set, as "run.yaml:14" or "--set seed=3".
  std::map<std::string, std::string> origins;

  /// Whether a file, an override or a checkpoint has set the key, so that no default may replace
  /// it.
  bool is_set(const std::string& key) const { return origins.contains(key); }

  /// Whether `model.weights` or the model's own file has set the key, and not the user.
  bool is_from_model(const std::string& key) const {
    return is_set(key) && (origins.at(key) == model.weights || origins.at(key) == model.script);
  }

  /// Throws `Error` with exit code 2. The message has the file and line that set `key`, then the
  /// key, and then `problem`.
  template <class... Parts>
  [[noreturn]] void refuse_key(const std::string& key, const Parts&... problem) const {
    const auto origin = origins.find(key);
    refuse(origin == origins.end() ? "" : origin->second + ": ", key, " ", problem...);
  }
};

/// Whether weights are named as in "hf:timm/resnet18.a1_in1k", or with timm's "hf-hub:".
inline bool is_hub_name(std::string_view text) {
  return text.starts_with("hf:") || text.starts_with("hf-hub:") || text.starts_with("hf_hub:");
}

/// Returns every key with its value. Sections are nested objects, as in YAML.
Json config_to_json(const Config& config);

/// Reads what `config_to_json` wrote. `origin` is for errors.
Config config_from_json(const Json& json, const std::string& origin);

/// Returns the names in what `config_to_json` wrote that are no key of this program.
std::vector<std::string> unknown_keys(const Json& json);

/// Checks what no key can check alone. Required keys are reported as missing from `source`.
void validate(const Config& config, const std::string& source);

/// Refuses any of the keys that is not at its default, since `user` would ignore it. It is for what
/// only a file can tell. A key's declaration says what follows from the config.
void refuse_unless_default(const Config& config, const std::vector<std::string>& keys,
                           const std::string& user);

/// Returns the entry of `table` that is called `name`. If there is none, it refuses `key`, whose
/// value `name` is.
template <class Table>
const auto& find_named(const Table& table, const std::string& name, const Config& config,
                       const char* key, const char* advice = "") {
  std::vector<std::string> names;
  for (const auto& entry : table) {
    if (entry.name == name) return entry;
    names.emplace_back(entry.name);
  }
  config.refuse_key(key, "cannot be ", in_quotes(name), "; ", suggest(name, names), advice);
}

}  // namespace cairn
