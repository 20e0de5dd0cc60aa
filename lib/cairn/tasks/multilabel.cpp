// Classification in which an image may have any number of the classes.
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "cairn/config/key.h"
#include "cairn/tasks/class_scores.h"
#include "cairn/tasks/image_classifier.h"

namespace cairn {
namespace {

/// The area under a class's curve of precision and recall, as scikit-learn has it: equal scores
/// pass the threshold together. `answers` has each sample's score and whether it is of the class.
double precision_area(std::vector<std::pair<float, bool>> answers, int64_t positives) {
  std::ranges::sort(answers, std::greater());
  double area = 0;
  double hits = 0;
  double counted_hits = 0;
  for (size_t i = 0; i < answers.size(); ++i) {
    hits += answers[i].second ? 1 : 0;
    if (i + 1 < answers.size() && answers[i + 1].first == answers[i].first) continue;
    area += (hits - counted_hits) * hits / static_cast<double>(i + 1);
    counted_hits = hits;
  }
  return area / static_cast<double>(positives);
}

/// Returns a 1 for each of the sample's classes, and a 0 for each other.
std::vector<float> marks_of(const Dataset& data, int64_t index) {
  std::vector<float> marks(data.classes().size());
  for (const int64_t label : data.labels(index)) marks.at(static_cast<size_t>(label)) = 1;
  return marks;
}

/// A row of `eval_step` is the loss and then each class's score. A score above 0 predicts its
/// class.
class MultiLabelTask final : public ImageClassifier {
 public:
  using ImageClassifier::ImageClassifier;

  std::vector<TensorSpec> batch_spec() const override {
    return {image_spec(), {.sizes = {std::ssize(classes())}, .type = at::kFloat}};
  }

  void load(Sample sample, const Batch& batch, int64_t row) const override {
    load_image(sample, batch, row);
    std::ranges::copy(marks_of(sample.data, sample.index), row_of<float>(batch[kLabels], row));
  }

  std::string loss_name() const override { return "binary cross-entropy"; }

  EvalRows eval_step(Model& model, const Batch& batch) const override {
    const std::vector<at::Tensor> outputs = run(model, batch[kImages]);
    const at::Tensor scores = scores_in(outputs).narrow(1, 0, std::ssize(classes()));
    const at::Tensor losses = model.has(Function::kLoss)
                                  ? own_loss_of_each(model, outputs, batch[kLabels], batch)
                                  : at::binary_cross_entropy_with_logits(scores, batch[kLabels], {},
                                                                         {}, at::Reduction::None)
                                        .mean(1);
    return at::cat({losses.unsqueeze(1), scores.nan_to_num(std::numeric_limits<float>::lowest())},
                   1);
  }
  int64_t eval_width() const override { return 1 + std::ssize(classes()); }

  std::vector<Metric> metric_specs() const override {
    return {Metric::lowest("loss"), Metric::highest("micro_f1"), Metric::highest("f1"),
            Metric::highest("map")};
  }

  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    const Scores scores = score(outputs);
    double sum = 0;
    double count = 0;
    for (const std::optional<double>& area : scores.areas) {
      sum += area.value_or(0);
      count += area ? 1 : 0;
    }
    return {outputs.mean(0), scores.all.f1(), scores.each.mean(&ClassScores::Tally::f1),
            sum / std::max(count, 1.0)};
  }

  Json details(const EvalOutputs& outputs) const override {
    const Scores scores = score(outputs);
    Json rows = scores.each.per_class(classes());
    for (size_t label = 0; const std::optional<double>& area : scores.areas) {
      rows[label++]["ap"] = area ? Json(*area) : Json();
    }
    return {{"per_class", rows}};
  }

  std::optional<Mistake> find_mistake(const EvalOutputs& outputs, int64_t sample) const override {
    const float* row = row_of<float>(outputs.rows, sample);
    const std::vector<float> targets = marks_of(outputs.data, sample);
    std::vector<std::string> errors;
    double size = 0;
    for (size_t label = 0; label < targets.size(); ++label) {
      if ((row[1 + label] > 0) == (targets[label] > 0)) continue;
      errors.push_back((targets[label] > 0 ? "missed " : "added ") + classes()[label]);
      size += std::abs(row[1 + label]);
    }
    if (errors.empty()) return std::nullopt;
    return Mistake{.size = size, .caption = join_some(errors)};
  }

 protected:
  Loss usual_loss(const at::Tensor& scores, const at::Tensor& labels,
                  const Mixing& mixing) const override {
    const double smoothing = config().train.label_smoothing;
    const at::Tensor targets = mixing.blend(labels, [](const at::Tensor& own) { return own; });
    return Loss::of_mean(at::binary_cross_entropy_with_logits(
        scores, targets.mul(1 - smoothing).add_(smoothing / 2), {}, weights()));
  }

  at::Tensor probabilities(const at::Tensor& scores) const override { return scores.sigmoid(); }

  /// A class's images then weigh as much as those without it.
  double balancing_weight(double count, double total, double /*present*/) const override {
    return count == total ? 1 : (total - count) / count;
  }

 private:
  struct Scores {
    ClassScores each;
    ClassScores::Tally all;
    std::vector<std::optional<double>> areas;  ///< Nothing for a class with no image.
  };

  Scores score(const EvalOutputs& outputs) const {
    const size_t count = classes().size();
    std::vector<bool> marks;
    for (const int64_t sample : outputs.valid) {
      for (const float target : marks_of(outputs.data, sample)) marks.push_back(target > 0);
    }
    Scores scores{.each = ClassScores(count), .all = {}, .areas = {}};
    scores.areas.resize(count);
    for (size_t label = 0; label < count; ++label) {
      std::vector<std::pair<float, bool>> answers;
      for (const int64_t sample : outputs.valid) {
        const float value = row_of<float>(outputs.rows, sample)[1 + label];
        const bool is_actual = marks[answers.size() * count + label];
        answers.emplace_back(value, is_actual);
        scores.each[label].add(is_actual, value > 0);
        scores.all.add(is_actual, value > 0);
      }
      if (const int64_t positives = scores.each[label].actual; positives > 0) {
        scores.areas[label] = precision_area(std::move(answers), positives);
      }
    }
    return scores;
  }
};

}  // namespace

TaskFactory multilabel_task() {
  TaskFactory task = ImageClassifier::factory();
  task.name = "multilabel";
  task.make = make_task<MultiLabelTask>;
  task.labels = Labels::kClasses;
  task.shares_models_with = "classification";
  std::ranges::copy(keys_for({Feature::kLabelLists}), std::back_inserter(task.own_keys));
  return task;
}

}  // namespace cairn
