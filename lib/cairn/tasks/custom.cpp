// A job from Python: named tensors go into a model that returns its own loss.
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <algorithm>

#include "cairn/config/key.h"
#include "cairn/data/python/python_dataset.h"
#include "cairn/formats/tensor_file.h"
#include "cairn/image/drawing.h"
#include "cairn/models/model_file.h"
#include "cairn/tasks/job_metrics.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

JobDescription describe_job(const Config& config) {
  if (config.model.name == kExportedName) {
    const Pt2File file(standard_file_system(), config.model.script.value());
    if (file.description().job) return *file.description().job;
  }
  config.refuse_key("task", "is custom, which needs a model that cairn.save_model has saved with ",
                    "a dictionary as its example");
}

Json nested_lists(const at::Tensor& tensor) {
  if (tensor.dim() > 0) {
    Json items = Json::array();
    for (const at::Tensor& item : tensor.unbind()) items.push_back(nested_lists(item));
    return items;
  }
  return tensor.is_floating_point() ? Json(tensor.item<double>()) : Json(tensor.item<int64_t>());
}

/// A batch has the model's inputs in their order. A row of `eval_step` has the sample's part of its
/// batch's weight, and then that times the loss and times each term.
class CustomTask final : public Task {
 public:
  CustomTask(const Config& config, const ClassList& /*classes*/, at::Device /*device*/)
      : Task(config), config_(config), job_(describe_job(config)) {}

  void see_training_data(const Dataset& data) override {
    for (size_t field = 0; TensorDescription& input : job_.inputs) {
      std::ranges::transform(input.sizes, as_python(&data)->largest_sizes(field++),
                             input.sizes.begin(), std::ranges::max);
    }
  }

  std::vector<TensorSpec> batch_spec() const override {
    std::vector<TensorSpec> specs;
    specs.reserve(job_.inputs.size());
    for (const TensorDescription& input : job_.inputs) {
      specs.push_back({.sizes = input.sizes, .type = type_named(input.type), .field = input.name});
    }
    return specs;
  }

  void load(Sample sample, const Batch& batch, int64_t row) const override {
    for (size_t number = 0; number < job_.inputs.size(); ++number) {
      // Predictions need only some of the inputs.
      const Field* const field = sample.data.find_field(job_.inputs[number].name);
      if (field == nullptr) continue;
      const auto bytes = std::get<std::span<const char>>(sample.data.read(sample.index, *field));
      std::ranges::copy(bytes, bytes_of(batch[number]).begin() + row * std::ssize(bytes));
    }
  }

  Loss loss(Model& model, const Batch& batch, const Draws& /*draws*/) const override {
    return loss_in(run(model, batch), job_.training);
  }
  std::string loss_name() const override { return "the model's own loss"; }
  std::vector<std::string> loss_terms() const override { return job_.training.terms; }

  EvalRows eval_step(Model& model, const Batch& batch) const override {
    const Tensors outputs = run(model, batch);
    const Loss loss = loss_in(outputs, job_.validation);
    const int64_t count = batch.front().size(0);
    Tensors numbers{loss.weight.defined() ? loss.weight : at::ones_like(loss.value), loss.value};
    numbers.insert(numbers.end(), loss.terms.begin(), loss.terms.end());
    const at::Tensor row = at::stack(numbers).div_(loss.weight.defined() ? count : 1);

    NamedTensors named;
    for (const TensorDescription& input : job_.inputs) {
      named.push_back({.name = input.name, .tensor = batch[named.size()]});
    }
    for (size_t place = outputs.size() - job_.outputs.size();
         const std::string& name : job_.outputs) {
      named.push_back({.name = name, .tensor = outputs[place++]});
    }
    return RecordedRows{.rows = row.expand({count, -1}), .record = own_metrics().record(named)};
  }
  int64_t eval_width() const override { return 2 + std::ssize(job_.validation.terms); }

  std::vector<Metric> metric_specs() const override {
    std::vector<Metric> specs = own_metrics().specs();
    for (const std::string& term : job_.validation.terms) specs.push_back(metric_named(term));
    specs.push_back(Metric::lowest("loss"));
    return specs;
  }

  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    std::vector<double> values = own_metrics().score(outputs.records);
    const double weight = outputs.sum(0);
    for (int64_t term = 2; term < eval_width(); ++term) {
      values.push_back(outputs.sum(term) / weight);
    }
    values.push_back(outputs.sum(1) / weight);
    return values;
  }

  Prediction predict(Model& /*model*/, Image /*image*/,
                     const PredictOptions& /*options*/) const override {
    refuse("this model takes named tensors, and no image files; give it a Python dataset, as in ",
           "job.py:test_set");
  }

  std::vector<Prediction> predict_batch(Model& model, const Batch& batch,
                                        const PredictOptions& /*options*/) const override {
    Tensors inputs;
    for (size_t number = 0; number < job_.inputs.size(); ++number) {
      if (job_.inputs[number].is_for_prediction) inputs.push_back(batch[number]);
    }
    std::vector<Prediction> predictions(static_cast<size_t>(batch.back().size(0)));
    for (size_t number = 0; const at::Tensor& output : model.run(Function::kPredict, inputs)) {
      const std::string& name = job_.outputs.at(number++);
      const at::Tensor host = output.cpu();
      for (int64_t row = 0; Prediction& prediction : predictions) {
        add_output(prediction, name, host[row++]);
      }
    }
    return predictions;
  }

  /// Shows the first input that looks like an image.
  std::vector<Image> preview(const Batch& batch, uint64_t /*random_key*/) const override {
    for (const at::Tensor& tensor : batch) {
      if (tensor.dim() != 4) continue;
      const bool is_channels_last = tensor.size(3) <= 4 && tensor.size(1) > 4;
      const at::Tensor planes = is_channels_last ? tensor.permute({0, 3, 1, 2}) : tensor;
      std::vector<Image> images;
      for (const at::Tensor& channels : planes.to(at::kFloat).unbind()) {
        images.push_back(picture_of(levels_of(channels)));
      }
      return images;
    }
    return {};
  }

 private:
  static Tensors run(Model& model, const Batch& batch) {
    return model.run(Function::kForward, {batch.begin(), batch.end() - 1});
  }

  static Loss loss_in(const Tensors& outputs, const JobDescription::Scalars& scalars) {
    const auto first_term = outputs.begin() + (scalars.has_weight ? 2 : 1);
    Loss loss = Loss::of_mean(outputs.front());
    loss.terms.assign(first_term, first_term + std::ssize(scalars.terms));
    if (!scalars.has_weight) return loss;
    loss.weight = outputs[1].detach();
    // The mean of nothing is not a number.
    const at::Tensor is_empty = loss.weight.eq(0);
    loss.value = at::where(is_empty, 0, loss.value).mul(loss.weight);
    for (at::Tensor& term : loss.terms) term = at::where(is_empty, 0, term).mul(loss.weight);
    return loss;
  }

  void add_output(Prediction& prediction, const std::string& name, const at::Tensor& value) const {
    prediction.answer[name] = nested_lists(value);
    if (!job_.varying_outputs.empty()) return;  // A table has the same columns in every row.
    if (!prediction.row) prediction.row = {.table = "predictions", .prefix = "", .values = {}};
    const at::Tensor flat = value.flatten().to(at::kFloat).contiguous();
    for (int64_t place = 0; place < flat.numel(); ++place) {
      prediction.row->values.push_back(flat.const_data_ptr<float>()[place]);
      prediction.row->columns.push_back(flat.numel() == 1 ? name : cat(name, "_", place));
    }
  }

  /// Only a command that scores starts their Python.
  const JobMetrics& own_metrics() const {
    if (!metrics_) metrics_.emplace(config_, job_);
    return *metrics_;
  }

  const Config& config_;
  JobDescription job_;
  mutable std::optional<JobMetrics> metrics_;
};

void require_fitting_keys(Config& config, const Dataset* /*train*/) {
  const JobDescription job = describe_job(config);
  refuse_unless_default(config, {"augment.flip", "data.interpolation", "data.white_level"},
                        "task: custom");
  std::vector<std::string> varying;
  for (const TensorDescription& input : job.inputs) {
    if (input.varies()) varying.push_back(input.name);
  }
  for (const auto& entry : config.data.padding) {
    if (config.data.collate) {
      refuse_unless_default(config, {"data.padding"}, "a run with data.collate");
    }
    if (std::ranges::count(varying, entry.first) > 0) continue;
    config.refuse_key("data.padding", "names ", in_quotes(entry.first),
                      ", which is not among the `varying` tensors of cairn.save_model");
  }
  if (!varying.empty()) {
    refuse_unless_default(config, {"train.cuda_graphs"}, "a model whose inputs vary in size");
  }
  for (const auto& [name, source] : config.train.metrics) {
    constexpr std::array kTaken{"event", "step", "epoch", "samples", "loss"};
    if (std::ranges::count(kTaken, name) + std::ranges::count(job.validation.terms, name) > 0 ||
        name.starts_with("ema_")) {
      config.refuse_key("train.metrics", "has the name ", in_quotes(name), ", which is taken");
    }
  }
}

}  // namespace

TaskFactory custom_task() {
  return {.name = "custom",
          .make = make_task<CustomTask>,
          .labels = Labels::kNone,
          .own_keys = keys_for({Feature::kNamedTensors}),
          .resolve = require_fitting_keys,
          .tensors = [](const Config& config) { return describe_job(config).inputs; }};
}

}  // namespace cairn
