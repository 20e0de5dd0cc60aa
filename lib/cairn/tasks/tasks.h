#pragma once

#include <functional>

#include "cairn/config/key.h"
#include "cairn/data/image_cache.h"
#include "cairn/tasks/task.h"

namespace cairn {

/// A choice for the key `task`. Only `name` and `make` are required.
struct TaskFactory {
  std::string name;

  /// Returns a new task for a rank with that device. Cairn owns the task, and the config outlives
  /// it.
  std::function<std::unique_ptr<Task>(const Config& config, const ClassList& classes,
                                      at::Device device)>
      make;

  /// What Cairn's dataset formats are to read beside each image. A task whose targets are other
  /// fields needs `Labels::kNone`.
  Labels labels = Labels::kClass;

  // NOLINTBEGIN(readability-redundant-member-init): so that they may be left out
  /// Another task whose models this task can train too, such as "classification".
  std::string shares_models_with = {};

  /// The `model.name` that `cairn data` assumes when it has no config file.
  std::string default_model = {};

  /// The keys that this task uses, out of those that not every task uses. A key that it does not
  /// list is refused. A task that uses `ImageTransform` lists `image_keys()`.
  std::vector<std::string> own_keys = {};
  // NOLINTEND(readability-redundant-member-init)

  /// Returns further such keys, which it uses only with the config's model.
  std::function<std::vector<std::string>(const Config& config)> keys_with_model = nullptr;

  /// Returns the number of outputs with which the model is built. By default it is the number of
  /// classes.
  std::function<int64_t(const Config& config, const ClassList& classes)> num_outputs = nullptr;

  /// Gives values to the keys that are `auto` and that follow from the data, such as
  /// `data.image_size`. `train` is null for a model that is already trained.
  std::function<void(Config& config, const Dataset* train)> resolve = nullptr;

  /// Returns the named tensors that a sample has, for a task that takes those and no image.
  std::function<std::vector<TensorDescription>(const Config& config)> tensors = nullptr;

  /// Returns the size at which `data.cache` keeps the images of a split. By default, or if it
  /// returns nothing, they are not cached.
  std::function<std::optional<CachedShape>(const Config& config, Split split)> cached_shape =
      nullptr;

  /// A new run that sets neither has this batch, and epochs for at least that many steps.
  struct UsualRun {
    int64_t global_batch = 0;
    int64_t steps = 0;
  };
  std::optional<UsualRun> usual_run = std::nullopt;

  /// Whether `cairn export` describes the model as timm describes a classifier.
  bool exports_for_timm = false;

  /// Returns how an image becomes the model's input, for an export to ONNX: the `input_size`, and
  /// what is known of `resize`, `interpolation`, `mean` and `std`. The default is
  /// `describe_image_input`.
  std::function<Json(const Config& config)> describe_input = nullptr;

  bool uses(const std::string& key) const { return std::ranges::count(own_keys, key) > 0; }
};

/// Makes it a choice for `task`. It throws `Error` if the name is taken. Call it before any command
/// runs; it is not thread-safe.
void register_task(TaskFactory factory);

/// Returns the factory that `task` names, which lives as long as the program. It refuses an unknown
/// name.
const TaskFactory& find_task(const Config& config);

/// Gives values to the keys that follow from the model or its file, the task among them. It refuses
/// a model that is for another task, and calls `refuse_unused_keys`.
void resolve_task_and_model(Config& config);

/// Refuses a key that is not at its default, and that this run would ignore.
void refuse_unused_keys(const Config& config);

/// Returns the number of outputs with which the config's model is built.
int64_t count_outputs(const Config& config, const ClassList& classes);

/// A `make` for a task whose constructor takes the same arguments.
template <class Kind>
std::unique_ptr<Task> make_task(const Config& config, const ClassList& classes, at::Device device) {
  return std::make_unique<Kind>(config, classes, device);
}

/// Returns the keys that `ImageTransform` and `ModelInput` read, for `own_keys`.
std::vector<std::string> image_keys();

/// Returns the keys of a task that takes images of any channels and depth, with those of `more`.
std::vector<std::string> keys_of_any_images(std::vector<Feature> more);

/// Refuses a `data.mean` or a `data.std` that does not suit the images.
void require_fitting_normalisation(const Config& config);

/// A `resolve` for a task that uses `ImageTransform`. The default input size is the dataset's own,
/// or else the model's.
void resolve_image_task(Config& config, const Dataset* train);

/// Refuses data whose images are not prepared as the run's are.
void require_fitting_images(const Config& config, const Dataset& data);
/// Refuses to prepare a picture for a run that has had its images from Python, unless the config
/// says how.
void require_normalisation(const Config& config);

/// Describes an input of `data.image_size`, by those of the keys for images that the task uses.
Json describe_image_input(const Config& config);

// The built-in tasks.
TaskFactory classification_task();
TaskFactory multilabel_task();
TaskFactory regression_task();
TaskFactory segmentation_task();
TaskFactory autoencoder_task();
TaskFactory detection_task();
TaskFactory custom_task();

}  // namespace cairn
