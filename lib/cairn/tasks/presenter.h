#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cairn/data/batch.h"
#include "cairn/data/dataset.h"
#include "cairn/models/model.h"

namespace cairn {

/// What `Task::eval_step` returned for a whole dataset. It is valid during one call of `metrics`.
struct EvalOutputs {
  const Dataset& data;
  /// Floats on the host, with one row for each sample of `data`, or for each of its pieces.
  at::Tensor rows;
  /// The indices of the samples that count, in rising order. The others could not be decoded.
  const std::vector<int64_t>& valid;
  /// On rank 0, the records of `RecordedRows` in the order of the batches.
  const std::vector<std::string>& records;
  /// If samples have pieces: each sample's first row, and then the number of rows.
  std::span<const int64_t> first_rows;

  /// Returns the sum of a column of `rows` over the valid samples.
  double sum(int64_t column) const;
  /// Returns the mean of a column of `rows` over the valid samples.
  double mean(int64_t column) const { return sum(column) / static_cast<double>(valid.size()); }
};

/// The flags of `cairn predict` that choose among a model's answers.
struct PredictOptions {
  int64_t top = 1;
  double min_score = 0.3;
  bool wants_table = false;  ///< Whether -o is given, so that scores may have a `row`.
  bool wants_embeddings = false;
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
    // NOLINTBEGIN(readability-redundant-member-init): so that they may be left out
    /// The names of the columns, in place of those.
    std::vector<std::string> columns = {};
    /// A name for the column `class`, which then comes first.
    std::optional<std::string> label = {};
    // NOLINTEND(readability-redundant-member-init)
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
  /// It is written beside the picture as `STEM.mask.png`, with these colours.
  std::optional<std::pair<Mask, Image>> mask = std::nullopt;
};

/// A validation sample that a model got wrong.
struct Mistake {
  double size = 0;  ///< The largest are shown.
  std::string caption;
  /// Returns what to show, given a small picture of the sample. It is optional, and may refer to
  /// the `EvalOutputs`.
  std::function<Image(Image)> draw = nullptr;
};

/// How a task shows its results to people. Every method is optional, and none bears on the weights.
class Presenter {
 public:
  virtual ~Presenter() = default;

  /// Returns an object with what the metrics sum up: `per_class`, which is a list of objects with a
  /// `name` and scores, and `confusion`, a list of [label, prediction, count]. Both are optional.
  virtual Json details(const EvalOutputs& /*outputs*/) const { return Json::object(); }
  /// Returns a list of plots for `cairn report`, each with a `name`, and the `truth` and the
  /// `predicted` value of some samples.
  virtual Json scatter_plots(const EvalOutputs& /*outputs*/) const { return Json::array(); }
  /// Says what is wrong with the answer for a valid sample, for `cairn report`.
  virtual std::optional<Mistake> find_mistake(const EvalOutputs& /*outputs*/,
                                              int64_t /*sample*/) const {
    return std::nullopt;
  }

  /// Returns pictures of one size that show how the model does on a validation batch. It is called
  /// on rank 0, until it returns none.
  virtual std::vector<Image> visualize(Model& /*model*/, const Batch& /*batch*/) const {
    return {};
  }

  /// Answers `cairn predict` for one image. By default that command is refused.
  virtual Prediction predict(Model& model, Image image, const PredictOptions& options) const;

  /// Does the same for each sample of a batch on the device, if a Python dataset gives tensors that
  /// are no plain images.
  virtual std::vector<Prediction> predict_batch(Model& model, const Batch& batch,
                                                const PredictOptions& options) const;

  /// Returns a training batch on the host as the loss would show it to the model, for
  /// `cairn data preview`. By default it takes the batch's first tensor for images of bytes.
  virtual std::vector<Image> preview(const Batch& batch, uint64_t random_key) const;
};

/// Returns a line for a `Prediction`, such as "   87.5%  cat".
std::string describe_answer(double probability, const std::string& name);

/// Returns copies of the rows of a tensor of bytes, which is N x H x W x 3, or x 1 for grey.
std::vector<Image> images_of(const at::Tensor& batch);

/// Returns a copy of the image on the device, as 1 x H x W x 3 bytes.
at::Tensor batch_of(const Image& image, at::Device device);

}  // namespace cairn
