#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cairn/core/random.h"
#include "cairn/data/bad_images.h"
#include "cairn/tasks/presenter.h"

namespace cairn {

class SampleSource;

/// A sample that is to be loaded.
struct Sample {
  const Dataset& data;
  int64_t index = 0;
  /// The sample's own random numbers, for augmentation. Validation has none.
  std::optional<Random> random = std::nullopt;
  int64_t epoch = 0;  ///< In training, counted from 0.
  int64_t piece = 0;  ///< In validation, the number of one of its `Task::count_pieces`.
};

/// The random numbers of a micro-batch.
struct Draws {
  /// It names their stream, as in `Random(key)`.
  uint64_t key = 0;
  /// While a CUDA graph is recorded, there is no key, since the graph cannot call the host. This
  /// then has what `Task::draw` returns, on the device.
  at::Tensor recorded = {};  // NOLINT(readability-redundant-member-init): it may be left out
};

/// The loss of a micro-batch, as fp32 scalars on the device. A step divides the sum over all
/// micro-batches by their total weight, so its gradient does not depend on how the batch is cut.
struct Loss {
  /// The loss is `sum`, and the micro-batch counts as `weight`. Choose a unit in which a sample
  /// weighs about 1, so that the gradients stay within the range of fp16.
  static Loss of_sum(at::Tensor sum, at::Tensor weight) {
    return {.value = std::move(sum), .weight = std::move(weight), .terms = {}};
  }
  /// Each sample weighs 1, and the sum is their number times `mean`.
  static Loss of_mean(at::Tensor mean) {
    return {.value = std::move(mean), .weight = {}, .terms = {}};
  }

  at::Tensor value;
  at::Tensor weight;  ///< It is undefined if `value` is a mean.
  /// Parts of the value for the log, in the order of `Task::loss_terms`. Each is summed and divided
  /// as the value is.
  Tensors terms;
};

/// A validation score.
struct Metric {
  /// A score whose direction is unknown needs `train.higher_is_better` to choose the best.
  enum class Best : uint8_t { kLowest, kHighest, kUnknown };

  static Metric lowest(std::string name) {
    return {.name = std::move(name), .best = Best::kLowest};
  }
  static Metric highest(std::string name) {
    return {.name = std::move(name), .best = Best::kHighest};
  }

  std::string name;
  Best best = Best::kHighest;
};

/// Work for the host that returns the numbers of a validation batch, row after row. Validation runs
/// it on another thread while the device goes on, so it must hold no tensor.
using PendingRows = std::function<std::vector<float>()>;
/// Rows on the device, and whatever else the metrics need of the batch, which rank 0 gets.
struct RecordedRows {
  at::Tensor rows;
  std::string record;
};
/// N x `eval_width()` floats on the device, or the work that will give them.
using EvalRows = std::variant<at::Tensor, PendingRows, RecordedRows>;

/// What a model learns: the tensors of a sample, the loss, and the validation metrics.
///
/// Each rank has one instance. Loader threads call `load` concurrently, and the training thread
/// calls everything else. Nothing of a task is saved, so each result must follow from the config
/// and the arguments alone. A method may not keep a reference to its arguments.
class Task : public Presenter {
 public:
  /// The shape and the type of one sample's row in one of a batch's tensors.
  struct TensorSpec {
    std::vector<int64_t> sizes;
    at::ScalarType type = at::kByte;
    /// A Python dataset's field of tensors, if each batch is to have the sizes that it has there.
    std::string field = {};  // NOLINT(readability-redundant-member-init): it may be left out
  };

  explicit Task(const Config& config)
      : skips_bad_images_(config.data.bad_images == "skip"), bad_images_(skips_bad_images_) {}

  /// Called once before training, so that the loss can depend on how often each class occurs.
  virtual void see_training_data(const Dataset& /*data*/) {}
  /// Called once in a new run, with a batch of blank samples and the model in evaluation mode with
  /// its backbone frozen. It refuses a model that would train, but not as the user means it to.
  virtual void check_model(Model& /*model*/, const Batch& /*batch*/) const {}
  /// Called once in a new run on rank 0, when the model has its first weights. It may change the
  /// model's buffers to suit the data.
  virtual void fit_model(Model& /*model*/, const Dataset& /*data*/) const {}
  /// Called before each step with its epoch, counted from 0. It must not change what `load` does.
  virtual void begin_epoch(int64_t /*epoch*/) {}

  /// Returns the tensors of a sample, in the order in which a `Batch` has them. A sample of all
  /// zeros must be valid, because the memory planner makes its dry runs with such samples.
  virtual std::vector<TensorSpec> batch_spec() const = 0;

  /// Returns those of a validation batch, if they differ.
  virtual std::optional<std::vector<TensorSpec>> validation_spec() const { return std::nullopt; }
  /// Returns how many rows each validation sample takes, such as one for each window of a large
  /// image. By default it returns no numbers, and each takes one.
  virtual std::vector<int64_t> count_pieces(const Dataset& /*data*/) const { return {}; }

  /// Writes the sample into that row of each of the batch's tensors, which are on the host.
  virtual void load(Sample sample, const Batch& batch, int64_t row) const = 0;

  /// Returns the loss of a batch on the device. It runs under autocast in mixed precision.
  virtual Loss loss(Model& model, const Batch& batch, const Draws& draws) const = 0;
  /// Returns what the log calls that loss.
  virtual std::string loss_name() const { return "the task's own loss"; }
  /// Returns the names under which the `step` event has the terms of the loss.
  virtual std::vector<std::string> loss_terms() const { return {}; }
  /// Returns what `loss` would draw from that key, always as the same number of floats. A task
  /// whose loss draws nothing does not override it.
  virtual std::vector<float> draw(uint64_t /*random_key*/) const { return {}; }

  /// Returns what validation keeps of each sample of the batch. The model is in evaluation mode,
  /// and gradients are off.
  virtual EvalRows eval_step(Model& model, const Batch& batch) const = 0;
  virtual int64_t eval_width() const = 0;

  /// Returns the validation metrics. The last one chooses the best checkpoint, unless
  /// `train.best_metric` names another.
  virtual std::vector<Metric> metric_specs() const = 0;
  /// Returns their values for a whole validation, in the same order. Only rank 0 calls it.
  virtual std::vector<double> metrics(const EvalOutputs& outputs) const = 0;

  /// Returns what the loader reads the dataset through. Its batches have the tensors of
  /// `batch_spec`, and then a byte that is 0 for a validation sample which was skipped and whose
  /// rows are zeros. The task and the dataset must outlive it.
  std::unique_ptr<SampleSource> source(const Dataset& dataset, Split split) const;

  /// The images that this task's sources have skipped.
  BadImages& bad_images() const { return bad_images_; }

 protected:
  /// Returns the mean loss by the model's own `Function::kLoss`.
  static at::Tensor own_loss(Model& model, Tensors outputs, const at::Tensor& targets);
  /// Returns the model's own loss of a validation batch, once for each sample. Samples that could
  /// not be decoded do not enter it.
  at::Tensor own_loss_of_each(Model& model, std::vector<at::Tensor> outputs, at::Tensor targets,
                              const Batch& batch) const;

 private:
  bool skips_bad_images_;
  mutable BadImages bad_images_;
};

}  // namespace cairn
