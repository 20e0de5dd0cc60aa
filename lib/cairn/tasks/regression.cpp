#include <ATen/ops/cat.h>
#include <ATen/ops/huber_loss.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <numeric>

#include <iomanip>
#include "cairn/core/log.h"
#include "cairn/models/architectures.h"
#include "cairn/tasks/model_input.h"
#include "cairn/tasks/scores.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// One target's known values, each with its prediction.
struct TargetFit {
  double mean_of(const std::function<double(double truth, double found)>& term) const {
    return std::inner_product(truth.begin(), truth.end(), predicted.begin(), 0.0, std::plus(),
                              term) /
           static_cast<double>(truth.size());
  }
  double mae() const {
    return mean_of([](double own, double found) { return std::abs(found - own); });
  }
  double rmse() const {
    return std::sqrt(
        mean_of([](double own, double found) { return (found - own) * (found - own); }));
  }
  double mean() const {
    return mean_of([](double own, double /*found*/) { return own; });
  }
  double variance() const {
    return mean_of([centre = mean()](double own, double /*found*/) {
      return (own - centre) * (own - centre);
    });
  }
  /// As in scikit-learn, a target that never varies scores 1 or 0.
  double r2() const {
    const double error = rmse() * rmse();
    if (variance() > 0) return 1 - error / variance();
    return error == 0 ? 1 : 0;
  }

  std::vector<double> truth;
  std::vector<double> predicted;
};

/// A batch has the images, the standardised targets, and a 1 for each that is known.
class RegressionTask final : public Task {
 public:
  RegressionTask(const Config& config, ClassList names, at::Device device)
      : Task(config),
        config_(config),
        names_(std::move(names)),
        means_(config.data.target_mean.value()),
        deviations_(config.data.target_std.value()),
        transform_(config),
        input_(config.data, device) {}

  std::vector<TensorSpec> batch_spec() const override {
    const TensorSpec numbers{.sizes = {count()}, .type = at::kFloat};
    return {input_.spec(), numbers, numbers};
  }

  void load(Sample sample, const Batch& batch, int64_t row) const override {
    input_.write(transformed(transform_, sample), batch[kImages], row);
    const std::vector<float> targets = sample.data.targets(sample.index);
    for (size_t column = 0; column < names_.size(); ++column) {
      const bool is_known = !std::isnan(targets.at(column));
      row_of<float>(batch[kTargets], row)[column] =
          is_known ? static_cast<float>((targets[column] - means_[column]) / deviations_[column])
                   : 0;
      row_of<float>(batch[kKnown], row)[column] = is_known ? 1 : 0;
    }
  }

  void check_model(Model& model, const Batch& batch) const override {
    if (config_.model.script) require_logits(config_, run(model, batch[kImages]));
  }

  Loss loss(Model& model, const Batch& batch, const Draws& /*draws*/) const override {
    return Loss::of_sum(errors(run(model, batch[kImages]), batch).sum().div(count()),
                        batch[kKnown].sum().div(count()));
  }
  std::string loss_name() const override {
    return config_.train.loss + " of the standardised targets";
  }

  /// A row has the sum of the sample's losses, and then the model's outputs.
  EvalRows eval_step(Model& model, const Batch& batch) const override {
    const at::Tensor outputs = run(model, batch[kImages]);
    return at::cat({errors(outputs, batch).sum(1, /*keepdim=*/true), outputs}, 1);
  }
  int64_t eval_width() const override { return 1 + count(); }

  std::vector<Metric> metric_specs() const override {
    return {Metric::lowest("loss"), Metric::lowest("mae"), Metric::lowest("rmse"),
            Metric::highest("r2")};
  }

  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    std::vector<TargetFit> fits = fits_of(outputs);
    std::erase_if(fits, [](const TargetFit& fit) { return fit.truth.empty(); });
    if (fits.empty()) refuse("every target of the validation data is missing");
    const auto sum = [&fits](const auto& score) {
      return std::transform_reduce(fits.begin(), fits.end(), 0.0, std::plus(), score);
    };
    const auto mean = [&](auto score) {
      return sum(std::mem_fn(score)) / static_cast<double>(fits.size());
    };
    const double known =
        sum([](const TargetFit& fit) { return static_cast<double>(fit.truth.size()); });
    return {outputs.sum(0) / known, mean(&TargetFit::mae), mean(&TargetFit::rmse),
            mean(&TargetFit::r2)};
  }

  Json details(const EvalOutputs& outputs) const override {
    Json rows = Json::array();
    for (const TargetFit& fit : fits_of(outputs)) {
      const auto known = [&fit](double score) { return fit.truth.empty() ? Json() : Json(score); };
      rows.push_back({{"name", names_[rows.size()]},
                      {"samples", fit.truth.size()},
                      {"mae", known(fit.mae())},
                      {"rmse", known(fit.rmse())},
                      {"r2", known(fit.r2())}});
    }
    return {{"per_class", rows}};
  }

  Json scatter_plots(const EvalOutputs& outputs) const override {
    constexpr size_t kMaxPlots = 12;
    constexpr size_t kMaxPoints = 1000;
    Json plots = Json::array();
    for (size_t column = 0; const TargetFit& fit : fits_of(outputs)) {
      Json plot = {{"name", names_[column++]}};
      const size_t points = std::min(fit.truth.size(), kMaxPoints);
      for (size_t point = 0; point < points; ++point) {
        plot["truth"].push_back(fit.truth[point * fit.truth.size() / points]);
        plot["predicted"].push_back(fit.predicted[point * fit.truth.size() / points]);
      }
      if (points > 0 && plots.size() < kMaxPlots) plots.push_back(std::move(plot));
    }
    return plots;
  }

  std::optional<Mistake> find_mistake(const EvalOutputs& outputs, int64_t sample) const override {
    const std::vector<float> truth = outputs.data.targets(sample);
    const std::vector<float> found = in_own_units(row_of<float>(outputs.rows, sample) + 1);
    std::optional<Mistake> worst;
    for (size_t column = 0; column < names_.size(); ++column) {
      const double error = std::abs(found[column] - truth[column]) / deviations_[column];
      if (std::isnan(error) || (worst && worst->size >= error)) continue;
      worst = {.size = error,
               .caption = cat(names_[column], " ", truth[column], ", taken for ", found[column])};
    }
    return worst;
  }

  Prediction predict(Model& model, Image image, const PredictOptions& options) const override {
    const at::Tensor input = input_.batch_of(transform_.for_validation(std::move(image)));
    if (options.wants_embeddings) return embedding_of(model, input_(input, model.input_type()));
    const std::vector<float> values =
        in_own_units(row_of<float>(run(model, input).cpu().contiguous(), 0));
    Prediction prediction{.answer = {{"targets", Json::object()}}};
    for (size_t column = 0; column < names_.size(); ++column) {
      prediction.answer["targets"][names_[column]] = values[column];
      prediction.lines.push_back(cat(std::setw(12), values[column], "  ", names_[column]));
    }
    if (options.wants_table) {
      prediction.row = {.table = "predictions", .prefix = "", .values = values, .columns = names_};
    }
    return prediction;
  }

  std::vector<Image> preview(const Batch& batch, uint64_t /*random_key*/) const override {
    return input_.pictures(batch[kImages]);
  }

 private:
  enum BatchPart : uint8_t { kImages, kTargets, kKnown };

  int64_t count() const { return std::ssize(names_); }

  /// Returns N x targets in fp32.
  at::Tensor run(Model& model, const at::Tensor& images) const {
    const at::Tensor outputs = model.forward(input_(images, model.input_type())).to(at::kFloat);
    const at::Tensor rows = outputs.dim() == 1 ? outputs.unsqueeze(1) : outputs;
    if (rows.dim() != 2 || rows.size(1) != count()) {
      refuse("the model gives ", outputs.sizes(), " for ", counted(images.size(0), "image"),
             ", but it must give each ", counted(count(), "number"), ", for ", join_some(names_));
    }
    return rows;
  }

  at::Tensor errors(const at::Tensor& outputs, const Batch& batch) const {
    const std::string& kind = config_.train.loss;
    if (kind == "huber") {
      return at::huber_loss(outputs, batch[kTargets], at::Reduction::None).mul(batch[kKnown]);
    }
    const at::Tensor gaps = outputs.sub(batch[kTargets]).mul(batch[kKnown]);
    return kind == "l1" ? gaps.abs() : gaps.square();
  }

  std::vector<float> in_own_units(const float* outputs) const {
    std::vector<float> values(names_.size());
    for (size_t column = 0; column < values.size(); ++column) {
      values[column] = static_cast<float>(outputs[column] * deviations_[column] + means_[column]);
    }
    return values;
  }

  std::vector<TargetFit> fits_of(const EvalOutputs& outputs) const {
    std::vector<TargetFit> fits(names_.size());
    for (const int64_t sample : outputs.valid) {
      const std::vector<float> truth = outputs.data.targets(sample);
      const std::vector<float> found = in_own_units(row_of<float>(outputs.rows, sample) + 1);
      for (size_t column = 0; column < fits.size(); ++column) {
        if (std::isnan(truth[column])) continue;
        fits[column].truth.push_back(truth[column]);
        fits[column].predicted.push_back(found[column]);
      }
    }
    return fits;
  }

  const Config& config_;
  ClassList names_;
  std::vector<double> means_;
  std::vector<double> deviations_;
  ImageTransform transform_;
  ModelInput input_;
};

void standardise_targets(Config& config, const Dataset& train) {
  DataConfig& data = config.data;
  // Weights from another run bring the numbers of that run's targets.
  if (config.is_from_model("data.target_mean")) data.target_mean.reset();
  if (config.is_from_model("data.target_std")) data.target_std.reset();
  const ClassList& names = train.classes();
  std::vector<TargetFit> columns(data.target_mean && data.target_std ? 0 : names.size());
  for (int64_t index = 0; !columns.empty() && index < train.size(); ++index) {
    const std::vector<float> targets = train.targets(index);
    for (size_t column = 0; column < columns.size(); ++column) {
      if (!std::isnan(targets.at(column))) columns[column].truth.push_back(targets[column]);
    }
  }
  std::vector<double> means;
  std::vector<double> deviations;
  for (TargetFit& column : columns) {
    column.predicted = column.truth;
    if (column.truth.empty() || std::ranges::min(column.truth) == std::ranges::max(column.truth)) {
      refuse(data.train, ": the target ", in_quotes(names[means.size()]),
             column.truth.empty() ? " is always missing" : " is always the same",
             ", which leaves nothing to learn; check data.label_column");
    }
    means.push_back(column.mean());
    deviations.push_back(std::sqrt(column.variance()));
  }
  if (!data.target_mean) data.target_mean = means;
  if (!data.target_std) data.target_std = deviations;
  for (const auto& [key, values] :
       {std::pair("data.target_mean", *data.target_mean), {"data.target_std", *data.target_std}}) {
    if (values.size() != names.size()) {
      config.refuse_key(key, "needs a number for each of the targets: ", join_some(names));
    }
  }
}

/// Returns the size of the images, if a few that are spread over the data have one small size.
std::optional<Size> own_size(const Dataset& train) {
  constexpr int64_t kSampled = 16;
  constexpr int kMaxOwnSide = 256;
  std::optional<Size> common;
  for (const int64_t index : some_samples(train, kSampled)) {
    try {
      const Size size = train.image(index).size();
      if (size.longer() > kMaxOwnSide || std::min(size.width, size.height) < 8 ||
          size != common.value_or(size)) {
        return std::nullopt;
      }
      common = size;
    } catch (const BadImage&) {
      continue;  // Training deals with it as data.bad_images says.
    }
  }
  return common;
}

/// A crop or a flip may change what is measured, so by default the model sees each image whole.
void resolve_regression(Config& config, const Dataset* train) {
  DataConfig& data = config.data;
  std::string& loss = config.train.loss;
  if (loss == "cross_entropy" && !config.is_set("train.loss")) loss = "mse";
  if (loss == "cross_entropy" || loss == "bce") {
    config.refuse_key("train.loss", "must be mse, l1 or huber for task: regression");
  }
  if (train != nullptr) standardise_targets(config, *train);
  if (!data.target_mean || !data.target_std) {
    refuse("this model does not say its data.target_mean and data.target_std");
  }
  if (!data.image_size && train != nullptr && !find_architecture(config).is_built_for_size) {
    if (const std::optional<Size> size = own_size(*train)) {
      data.set_image_size(size->width, size->height);
    }
  }
  const AugmentConfig unset = Config().augment;
  AugmentConfig& augment = config.augment;
  if (!augment.flip) augment.flip = 0;
  if (!augment.crop && augment.scale == unset.scale && augment.ratio == unset.ratio &&
      augment.padding == unset.padding) {
    augment.crop = "none";
  }
  const bool crops = data.crop_pct && !config.is_from_model("data.crop_pct");
  resolve_image_task(config, train);
  if (!crops) data.crop_pct.reset();
}

}  // namespace

TaskFactory regression_task() {
  std::vector<std::string> keys = keys_of_any_images({Feature::kImageTransform, Feature::kTargets});
  keys.emplace_back("train.loss");
  return {.name = "regression",
          .make = make_task<RegressionTask>,
          .labels = Labels::kNumbers,
          .shares_models_with = "classification",
          .default_model = "resnet18",
          .own_keys = keys,
          .resolve = resolve_regression,
          .cached_shape = [](const Config& config, Split split) -> std::optional<CachedShape> {
            if (split == Split::kTraining && config.augment.crop == "random_resized") {
              return shape_for_crops(config.data);
            }
            if (config.data.crop_pct) return CachedShape{.size = validation_frame(config.data)};
            return CachedShape{.size = input_size(config.data), .fit = CachedShape::Fit::kStretch};
          },
          .usual_run = TaskFactory::UsualRun{.global_batch = 32, .steps = 300}};
}

}  // namespace cairn
