#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "cairn/config/config.h"

namespace cairn {

class Trainable;

/// Returns a new network with that many outputs, on the CPU. It must draw the initial weights from
/// LibTorch's default generator, which Cairn has seeded. Cairn may call it several times.
using NetworkBuilder =
    std::function<std::shared_ptr<Trainable>(const Config& config, int64_t classes)>;

/// What a model's file was saved for.
struct SavedUse {
  std::string task;
  bool task_is_unsure = false;
  std::vector<int64_t> input;  ///< Channels, height and width.
  /// What is known of the `mean`, `std`, `crop_pct` and `interpolation` that it was published with.
  Json preprocessing = Json::object();
  /// Whether it is pretrained, but does not say how its images are prepared.
  bool lacks_preprocessing = false;
};

/// How a model is optimised if the config gives no `optimizer.lr`.
struct Recipe {
  std::string optimizer = "sgd";
  /// The rate for each optimizer, where that is not the optimizer's usual one.
  // NOLINTNEXTLINE(readability-redundant-member-init): it may be left out
  std::map<std::string, double> rates = {};
  /// Whether the rate rises for a tenth of the run, but for at most five epochs.
  bool warms_up = false;
  std::optional<double> clip_grad = std::nullopt;
};

/// A choice for `model.name`. Only `name` and `build` are required.
struct Architecture {
  std::string name;
  NetworkBuilder build;
  /// The value of `data.image_size: auto`, unless the dataset has a size of its own.
  int64_t default_image_size = 224;
  /// That of `model.width: auto`, if it uses that key.
  int64_t default_width = 32;
  // NOLINTBEGIN(readability-redundant-member-init): so that they may be left out
  /// The task that it is for. If it is empty, `build` refuses the tasks that do not suit.
  std::string task = "classification";
  /// The keys that it reads, out of those that not every model reads, such as "model.width". A key
  /// that it does not list is refused.
  std::vector<std::string> own_keys = {};
  /// The architectures whose published weights mean the same in it. If it is empty, any are taken.
  std::vector<std::string> published_as = {};
  /// For detection: the family whose targets, loss and decoding its outputs are for.
  std::string detector = "ssd";
  /// For a run without `model.weights`, and for one with them.
  Recipe from_scratch = {};
  Recipe fine_tuning = {};
  // NOLINTEND(readability-redundant-member-init)

  /// Whether its published weights differ in their normalisation, so that no default is safe.
  bool has_no_usual_mean = false;
  /// Whether the shapes of its weights depend on `data.image_size`, which timm must then be told.
  bool is_built_for_size = false;
  /// Whether Cairn can see its blocks, as `memory.activation_checkpointing` needs.
  bool can_recompute = true;
  /// Returns what the model's file says of its use. It is only for a model that has such a file.
  std::function<SavedUse(const Config& config)> saved_use = nullptr;

  bool uses(const std::string& key) const { return std::ranges::count(own_keys, key) > 0; }
};

/// Makes it a choice for `model.name`. It throws `Error` if the name is taken. Call it before any
/// command runs; it is not thread-safe.
void register_architecture(Architecture architecture);

/// Returns the built-in and the registered architectures, which live as long as the program.
const std::deque<Architecture>& all_architectures();

/// Returns the one that `model.name` names. It refuses an unknown name.
const Architecture& find_architecture(const Config& config);

/// Turns a `model.name` that is the path of a model from Python into `model.script`.
void expand_script_name(Config& config);

// The builders of the built-in models.
NetworkBuilder resnet_named(const std::string& name);
std::shared_ptr<Trainable> build_unet(const Config& config, int64_t classes);
std::shared_ptr<Trainable> build_mobilenetv3_large(const Config& config, int64_t classes);
std::shared_ptr<Trainable> build_smallnet(const Config& config, int64_t classes);
std::shared_ptr<Trainable> build_conv_autoencoder(const Config& config, int64_t classes);
std::shared_ptr<Trainable> build_ssdlite(const Config& config, int64_t classes);
NetworkBuilder vit_of_size(int64_t width, int depth);
NetworkBuilder yolov5_of_size(double depth, double width);
std::shared_ptr<Trainable> build_script(const Config& config, int64_t classes);
std::shared_ptr<Trainable> build_exported(const Config& config, int64_t classes);
SavedUse use_of_exported(const Config& config);

}  // namespace cairn
