#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/random.h"
#include "cairn/data/bad_images.h"
#include "cairn/data/batch.h"
#include "cairn/data/dataset.h"
#include "cairn/models/model.h"

namespace cairn {

class SampleSource;

/// What `Task::eval_step` returned for a whole dataset. It is valid during one call of `metrics`.
struct EvalOutputs {
  const Dataset& data;
  /// Floats on the host, with one row for each sample of `data`.
  at::Tensor rows;
  /// The indices of the samples that count, in rising order. The others could not be decoded.
  const std::vector<int64_t>& valid;

  /// Returns the sum of a column of `rows` over the valid samples.
  double sum(int64_t column) const;
  /// Returns the mean of a column of `rows` over the valid samples.
  double mean(int64_t column) const { return sum(column) / static_cast<double>(valid.size()); }
};

/// The flags of `cairn predict` that choose among a model's answers.
struct PredictOptions {
  int64_t top = 1;
  double min_score = 0.3;
};

/// What a model makes of one image, in each form that `cairn predict` can give it.
struct Prediction {
  /// A picture, which is written as `STEM.SUFFIX.png` for an input called `STEM.jpg`.
  struct Picture {
    std::string suffix;
    Image image;
  };
  /// A row of `TABLE.csv`, whose columns are called `PREFIX0`, `PREFIX1` and so on.
  struct Row {
    std::string table;
    std::string prefix;
    std::vector<float> values;
  };

  /// An object with the fields that `--json` prints beside the image's path.
  Json answer;
  // NOLINTBEGIN(readability-redundant-member-init): so that they may be left out
  /// A few words that are printed after the image's path, such as "2 boxes".
  std::string summary = {};
  /// The lines that are printed below the image's path.
  std::vector<std::string> lines = {};
  // NOLINTEND(readability-redundant-member-init)
  /// A prediction has at most one of these two, because `-o` names either a folder or a table.
  std::optional<Picture> picture = std::nullopt;
  std::optional<Row> row = std::nullopt;
};

/// A validation sample that a model got wrong.
struct Mistake {
  double size = 0;  ///< The largest are shown.
  std::string caption;
  /// Boxes to draw on the image, each with its caption.
  std::vector<std::pair<Box, std::string>> boxes = {};  // NOLINT(readability-redundant-member-init)
};

/// What a model learns: the tensors of a sample, the loss, and the validation metrics.
///
/// Each rank has one instance. Loader threads call `load` concurrently, and the training thread
/// calls everything else. Nothing of a task is saved, so each result must follow from the config
/// and the arguments alone. A method may not keep a reference to its arguments.
class Task {
 public:
  /// The shape and the type of one sample's row in one of a batch's tensors.
  struct TensorSpec {
    std::vector<int64_t> sizes;
    at::ScalarType type = at::kByte;
  };

  explicit Task(const Config& config)
      : skips_bad_images_(config.data.bad_images == "skip"), bad_images_(skips_bad_images_) {}
  virtual ~Task() = default;

  /// Called once before training, so that the loss can depend on how often each class occurs.
  virtual void see_training_data(const Dataset& /*data*/) {}
  /// Called before each step with its epoch, counted from 0. It must not change what `load` does.
  virtual void begin_epoch(int64_t /*epoch*/) {}

  /// Returns the tensors of a sample, in the order in which a `Batch` has them. A sample of all
  /// zeros must be valid, because the memory planner makes its dry runs with such samples.
  virtual std::vector<TensorSpec> batch_spec() const = 0;

  /// Writes sample `index` into row `row` of each of the batch's tensors, which are on the host.
  /// Training passes the sample's own `random`, for augmentation, and validation passes none.
  virtual void load(const Dataset& dataset, int64_t index, std::optional<Random> random,
                    const Batch& batch, int64_t row) const = 0;

  /// Training calls this for each sample. Override it if augmentation depends on the epoch, which
  /// counts from 0.
  virtual void load_in_epoch(int64_t /*epoch*/, const Dataset& dataset, int64_t index,
                             Random random, const Batch& batch, int64_t row) const {
    load(dataset, index, random, batch, row);
  }

  /// Returns the mean loss over a batch on the device, as an fp32 scalar. It runs under autocast
  /// in mixed precision. `random_key` names the batch's own stream of random numbers.
  virtual at::Tensor loss(Model& model, const Batch& batch, uint64_t random_key) const = 0;

  /// Returns what `loss` would draw from its key, always as the same number of floats. A CUDA graph
  /// cannot call the host, so it is recorded with `loss_with_draws`, which gets those floats on the
  /// device. A task whose loss ignores the key overrides neither method.
  virtual std::vector<float> draw(uint64_t /*random_key*/) const { return {}; }
  virtual at::Tensor loss_with_draws(Model& model, const Batch& batch,
                                     const at::Tensor& /*draws*/) const {
    return loss(model, batch, /*random_key=*/0);
  }

  /// Returns what validation keeps of each sample of the batch: N x `eval_width()` floats on the
  /// device. The model is in evaluation mode, and gradients are off.
  virtual at::Tensor eval_step(Model& model, const Batch& batch) const = 0;
  virtual int64_t eval_width() const = 0;

  /// Work for the host that returns the numbers of `eval_step`, row after row. It must hold no
  /// tensor.
  using PendingRows = std::function<std::vector<float>()>;
  /// Does the device's part of `eval_step`, and returns the rest. Validation then runs that on
  /// another thread, while the device goes on. By default it returns nothing, and `eval_step` is
  /// called.
  virtual PendingRows begin_eval_step(Model& /*model*/, const Batch& /*batch*/) const {
    return nullptr;
  }

  /// Returns the names of the validation metrics. The last one chooses the best checkpoint,
  /// unless `train.best_metric` names another.
  virtual std::vector<std::string> metric_names() const = 0;
  /// Whether the best checkpoint is the one with the lowest value of that last metric.
  virtual bool lower_is_better() const { return false; }
  /// Returns the metrics of a whole validation, in the order of their names.
  virtual std::vector<double> metrics(const EvalOutputs& outputs) const = 0;

  /// Returns an object with what the metrics sum up: `per_class`, which is a list of objects with a
  /// `name` and scores, and `confusion`, a list of [label, prediction, count]. Both are optional.
  virtual Json details(const EvalOutputs& /*outputs*/) const { return Json::object(); }
  /// Says what is wrong with the answer for a valid sample, for `cairn report`.
  virtual std::optional<Mistake> find_mistake(const EvalOutputs& /*outputs*/,
                                              int64_t /*sample*/) const {
    return std::nullopt;
  }
  /// Returns the boxes that were found, as COCO's file of results has them. By default it refuses.
  virtual Json coco_results(const EvalOutputs& outputs) const;

  /// Returns pictures of one size that show how the model does on a validation batch. It is called
  /// on rank 0, if `has_visualization` returns true.
  virtual std::vector<Image> visualize(Model& /*model*/, const Batch& /*batch*/) const {
    return {};
  }
  virtual bool has_visualization() const { return false; }

  /// Answers `cairn predict` for one image. By default that command is refused.
  virtual Prediction predict(Model& model, Image image, const PredictOptions& options) const;

  /// Returns a training batch on the host as `loss` would show it to the model, for
  /// `cairn data preview`. By default it takes the batch's first tensor for images of bytes.
  virtual std::vector<Image> preview(const Batch& batch, uint64_t random_key) const;

  /// Returns what the loader reads the dataset through. Its batches have the tensors of
  /// `batch_spec`, and then a byte that is 0 for a validation sample which was skipped and whose
  /// rows are zeros. The task and the dataset must outlive it.
  std::unique_ptr<SampleSource> source(const Dataset& dataset, Split split) const;

  /// The images that this task's sources have skipped.
  BadImages& bad_images() const { return bad_images_; }

 protected:
  /// Returns the model's own loss of a validation batch, once for each sample. Samples that could
  /// not be decoded do not enter it.
  at::Tensor own_loss_of_each(Model& model, std::vector<at::Tensor> outputs, at::Tensor targets,
                              const Batch& batch) const;

 private:
  bool skips_bad_images_;
  mutable BadImages bad_images_;
};

/// Returns a line for a `Prediction`, such as "   87.5%  cat".
std::string describe_answer(double probability, const std::string& name);

/// Returns copies of the rows of a tensor of bytes, which is N x H x W x 3, or x 1 for grey.
std::vector<Image> images_of(const at::Tensor& batch);

/// Returns a copy of the image on the device, as 1 x H x W x 3 bytes.
at::Tensor batch_of(const Image& image, at::Device device);

}  // namespace cairn
