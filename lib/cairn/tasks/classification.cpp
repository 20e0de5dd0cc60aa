#include <ATen/ops/arange.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "cairn/config/key.h"
#include "cairn/tasks/class_scores.h"
#include "cairn/tasks/image_classifier.h"

namespace cairn {
namespace {

class ClassificationTask final : public ImageClassifier {
 public:
  using ImageClassifier::ImageClassifier;

  std::vector<TensorSpec> batch_spec() const override {
    return {image_spec(), {.sizes = {}, .type = at::kLong}};
  }

  void load(Sample sample, const Batch& batch, int64_t row) const override {
    load_image(sample, batch, row);
    *row_of<int64_t>(batch[kLabels], row) = sample.data.label(sample.index);
  }

  std::string loss_name() const override {
    return config().train.loss == "bce" ? "binary cross-entropy" : "cross-entropy";
  }

  EvalRows eval_step(Model& model, const Batch& batch) const override {
    const std::vector<at::Tensor> outputs = run(model, batch[kImages]);
    const at::Tensor scores = scores_in(outputs);
    const at::Tensor labels = batch[kLabels].unsqueeze(1);
    const at::Tensor log_probs = scores.log_softmax(1);
    const at::Tensor losses =
        model.has(Function::kLoss)
            ? own_loss_of_each(model, outputs, batch[kLabels], batch)
            : at::nll_loss(log_probs, batch[kLabels], {}, at::Reduction::None);
    // Of equal scores the first is ahead, as it is for the prediction. So is one that is no number.
    const at::Tensor own = scores.gather(1, labels);
    const at::Tensor is_earlier = at::arange(scores.size(1), labels.options()).lt(labels);
    const at::Tensor behind = scores.lt(own).logical_or_(scores.eq(own).gt_(is_earlier));
    return at::stack(
        {losses, behind.sum(1).neg_().add_(scores.size(1)).to(at::kFloat),
         scores.argmax(1).to(at::kFloat), log_probs.amax(1), log_probs.gather(1, labels).squeeze(1),
         scores.select(1, -1).sub(scores.select(1, 0))},
        1);
  }
  int64_t eval_width() const override { return kColumns; }

  std::vector<Metric> metric_specs() const override {
    std::vector specs{Metric::lowest("loss"), Metric::highest("recall"), Metric::highest("f1"),
                      Metric::highest("top5"), Metric::highest("top1")};
    if (classes().size() == 2) specs.insert(specs.begin() + 1, Metric::highest("auc"));
    return specs;
  }

  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    double top5 = 0;
    double top1 = 0;
    for (const int64_t sample : outputs.valid) {
      const float* row = row_of<float>(outputs.rows, sample);
      top5 += row[kAhead] < 5 ? 100 : 0;
      top1 += static_cast<int64_t>(row[kPredicted]) == outputs.data.label(sample) ? 100 : 0;
    }
    const auto count = static_cast<double>(outputs.valid.size());
    const ClassScores scores = scores_of(confusion_of(outputs));
    std::vector values{outputs.mean(kLoss), scores.mean(&ClassScores::Tally::recall),
                       scores.mean(&ClassScores::Tally::f1), top5 / count, top1 / count};
    if (classes().size() == 2) values.insert(values.begin() + 1, area_under_roc(outputs));
    return values;
  }

  Json details(const EvalOutputs& outputs) const override {
    const Confusion confusion = confusion_of(outputs);
    Json cells = Json::array();
    for (const auto& [pair, count] : confusion) cells.push_back({pair.first, pair.second, count});
    return {{"per_class", scores_of(confusion).per_class(classes())}, {"confusion", cells}};
  }

  std::optional<Mistake> find_mistake(const EvalOutputs& outputs, int64_t sample) const override {
    const float* row = row_of<float>(outputs.rows, sample);
    const auto label = static_cast<size_t>(outputs.data.label(sample));
    const auto predicted = static_cast<size_t>(row[kPredicted]);
    if (predicted == label || predicted >= classes().size()) return std::nullopt;
    return Mistake{.size = -row[kOwnLogProb],
                   .caption = cat(classes()[label], ", taken for ", classes()[predicted], " (",
                                  fixed(100 * std::exp(row[kTopLogProb]), 0), "%)")};
  }

 protected:
  Loss usual_loss(const at::Tensor& scores, const at::Tensor& labels,
                  const Mixing& mixing) const override {
    if (config().train.loss == "bce") return Loss::of_mean(binary_loss(scores, labels, mixing));
    const double smoothing = config().train.label_smoothing;
    const at::Tensor log_probs = scores.log_softmax(1);
    if (weights().defined()) {
      // As in PyTorch, the mean is weighted by the labels' weights. Mixing only moves those around.
      const at::Tensor scaled = weights().div(usual_weight());
      const at::Tensor sum = mixing.blend(labels, [&](const at::Tensor& own) {
        return at::nll_loss(log_probs, own, scaled, at::Reduction::Sum);
      });
      return Loss::of_sum(
          sum.mul(1 - smoothing).sub(log_probs.mul(scaled).mean(1).sum(), smoothing),
          scaled.index_select(0, labels).sum());
    }
    const at::Tensor plain =
        mixing.blend(labels, [&](const at::Tensor& own) { return at::nll_loss(log_probs, own); });
    return Loss::of_mean(
        smoothing == 0 ? plain : plain.mul(1 - smoothing).sub(log_probs.mean(), smoothing));
  }

  at::Tensor probabilities(const at::Tensor& scores) const override { return scores.softmax(0); }

  /// scikit-learn's formula.
  double balancing_weight(double count, double total, double present) const override {
    return total / (present * count);
  }

 private:
  /// `kAhead` is the number of classes that rank above the right one, and `kMargin` is by how much
  /// the last class's score exceeds the first's.
  enum Column : uint8_t { kLoss, kAhead, kPredicted, kTopLogProb, kOwnLogProb, kMargin, kColumns };
  /// The number of samples for each pair of a label and a prediction that occurs.
  using Confusion = std::map<std::pair<size_t, size_t>, int64_t>;

  /// The percentage of the pairs of samples from two classes that are in the right order. A tie
  /// counts half, and without any pair it is that of chance.
  static double area_under_roc(const EvalOutputs& outputs) {
    std::map<float, std::array<double, 2>> counts;
    for (const int64_t sample : outputs.valid) {
      const float margin = row_of<float>(outputs.rows, sample)[kMargin];
      ++counts[std::isnan(margin) ? 0 : margin].at(static_cast<size_t>(outputs.data.label(sample)));
    }
    double right = 0;
    std::array<double, 2> below{};
    for (const auto& [margin, count] : counts) {
      right += count[1] * (below[0] + count[0] / 2);
      below = {below[0] + count[0], below[1] + count[1]};
    }
    return below[0] * below[1] > 0 ? 100 * right / (below[0] * below[1]) : 50;
  }

  /// Each class is a question of its own, as in timm's `BinaryCrossEntropy`.
  at::Tensor binary_loss(const at::Tensor& scores, const at::Tensor& labels,
                         const Mixing& mixing) const {
    const TrainConfig& train = config().train;
    const auto count = static_cast<double>(scores.size(1));
    const double off = train.label_smoothing / count;
    at::Tensor targets = mixing.blend(labels, [&](const at::Tensor& own) {
      return at::full_like(scores, off)
          .scatter_(1, own.unsqueeze(1), 1 - train.label_smoothing + off);
    });
    if (train.bce_threshold) targets = targets.gt(*train.bce_threshold).to(at::kFloat);
    const at::Tensor mean = at::binary_cross_entropy_with_logits(scores, targets, {}, weights());
    return train.bce_sum ? mean.mul(count) : mean;
  }

  static Confusion confusion_of(const EvalOutputs& outputs) {
    Confusion confusion;
    for (const int64_t sample : outputs.valid) {
      ++confusion[{outputs.data.label(sample), row_of<float>(outputs.rows, sample)[kPredicted]}];
    }
    return confusion;
  }

  ClassScores scores_of(const Confusion& confusion) const {
    ClassScores scores(classes().size());
    for (const auto& [pair, count] : confusion) {
      const auto [label, predicted] = pair;
      scores[label].actual += count;
      if (predicted < classes().size()) scores[predicted].predicted += count;
      if (predicted == label) scores[label].hits += count;
    }
    return scores;
  }
};

}  // namespace

TaskFactory classification_task() {
  TaskFactory task = ImageClassifier::factory();
  task.name = "classification";
  task.make = make_task<ClassificationTask>;
  task.resolve = [](Config& config, const Dataset* train) {
    if (config.train.loss != "cross_entropy" && config.train.loss != "bce") {
      config.refuse_key("train.loss", "is ", config.train.loss, ", which is for task: regression");
    }
    resolve_image_task(config, train);
  };
  std::ranges::copy(keys_for({Feature::kOneClass}), std::back_inserter(task.own_keys));
  return task;
}

}  // namespace cairn
