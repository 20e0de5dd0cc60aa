#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "cairn/data/transforms/classification.h"
#include "cairn/data/transforms/mixup.h"
#include "cairn/kernels/kernels.h"
#include "cairn/tasks/model_input.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

class ClassificationTask final : public Task {
 public:
  ClassificationTask(const Config& config, ClassList classes, at::Device device)
      : Task(config),
        classes_(std::move(classes)),
        device_(device),
        transform_(config),
        input_(config.data, device),
        augment_(config.augment),
        smoothing_(config.train.label_smoothing),
        is_from_python_(config.model.script.has_value()) {}

  std::vector<TensorSpec> batch_spec() const override {
    return {{.sizes = {transform_.size(), transform_.size(), Image::kChannels}},
            {.sizes = {}, .type = at::kLong}};
  }

  void load(const Dataset& dataset, int64_t index, std::optional<Random> random, const Batch& batch,
            int64_t row) const override {
    const Image image = random ? transform_.for_training(dataset, index, *random)
                               : transform_.for_validation(dataset.image(index));
    std::ranges::copy(image.pixels, row_of<uint8_t>(batch[kImages], row));
    *row_of<int64_t>(batch[kLabels], row) = dataset.label(index);
  }

  at::Tensor loss(Model& model, const Batch& batch, uint64_t random_key) const override {
    if (mixes(augment_) && kernels::uses_gpu_kernels(device_)) {
      const std::vector<float> numbers = draw(random_key);
      const at::Tensor draws = at::empty({std::ssize(numbers)}, device_);
      queue_write(std::as_bytes(std::span(numbers)), draws);
      return loss_with_draws(model, batch, draws);
    }
    auto [images, lam] = mix_images(batch[kImages], augment_, random_key);
    const Outputs outputs = train_on(model, std::move(images));
    at::Tensor plain = outputs.loss(batch[kLabels]);
    if (lam < 1) plain = plain.mul(lam).add(outputs.loss(batch[kLabels].flip(0)), 1 - lam);
    return smoothed(plain, outputs);
  }

  std::vector<float> draw(uint64_t random_key) const override {
    if (!mixes(augment_)) return {};
    return draw_mix(transform_.size(), transform_.size(), augment_, random_key).numbers();
  }

  at::Tensor loss_with_draws(Model& model, const Batch& batch,
                             const at::Tensor& draws) const override {
    if (!mixes(augment_)) return loss(model, batch, /*random_key=*/0);
    const Outputs outputs = train_on(model, batch[kImages], draws);
    return smoothed(
        outputs.loss(batch[kLabels].flip(0)).lerp(outputs.loss(batch[kLabels]), draws[Mix::kLam]),
        outputs);
  }

  at::Tensor eval_step(Model& model, const Batch& batch) const override {
    const std::vector<at::Tensor> outputs = run(model, batch[kImages]);
    const at::Tensor scores = scores_in(outputs);
    const at::Tensor losses =
        model.has_own_loss()
            ? own_loss_of_each(model, outputs, batch[kLabels], batch)
            : at::nll_loss(scores.log_softmax(1), batch[kLabels], {}, at::Reduction::None);
    return at::stack({losses, scores.argmax(1).eq(batch[kLabels]).to(at::kFloat).mul(100)}, 1);
  }
  int64_t eval_width() const override { return 2; }

  std::vector<std::string> metric_names() const override { return {"loss", "top1"}; }
  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    return {outputs.mean(0), outputs.mean(1)};
  }

  Prediction predict(Model& model, Image image, const PredictOptions& options) const override {
    const at::Tensor input = batch_of(transform_.for_validation(std::move(image)), device_);
    const at::Tensor scores = scores_in(run(model, input))[0].cpu();
    const at::Tensor probs = scores.softmax(0);
    const at::Tensor order = scores.argsort(/*stable=*/true, 0, /*descending=*/true);
    Json answers = Json::array();
    std::vector<std::string> lines;
    for (int64_t place = 0; place < std::min(options.top, order.numel()); ++place) {
      const auto index = order[place].item<int64_t>();
      answers.push_back(
          {{"class",
            index < std::ssize(classes_) ? classes_[static_cast<size_t>(index)] : cat(index)},
           {"index", index},
           {"probability", probs[index].item<double>()},
           {"logit", scores[index].item<double>()}});
      lines.push_back(
          describe_answer(answers.back().at("probability"), answers.back().at("class")));
    }
    return {.answer = {{"top", answers}}, .lines = lines};
  }

  std::vector<Image> preview(const Batch& batch, uint64_t random_key) const override {
    return images_of(mix_images(batch[kImages], augment_, random_key).images);
  }

 private:
  enum BatchPart : uint8_t { kImages, kLabels };

  /// What a forward pass in training leaves: the model's outputs if it has a loss of its own, and
  /// otherwise their log-probabilities.
  struct Outputs {
    at::Tensor loss(const at::Tensor& labels) const {
      return log_probs.defined() ? at::nll_loss(log_probs, labels) : model.own_loss(all, labels);
    }

    Model& model;
    std::vector<at::Tensor> all;
    at::Tensor log_probs;
  };

  at::Tensor smoothed(const at::Tensor& plain, const Outputs& outputs) const {
    return smoothing_ == 0 || !outputs.log_probs.defined()
               ? plain
               : plain.mul(1 - smoothing_).sub(outputs.log_probs.mean(), smoothing_);
  }

  Outputs train_on(Model& model, at::Tensor images, const at::Tensor& mix = {}) const {
    std::vector<at::Tensor> outputs = run(model, std::move(images), mix);
    const int64_t width = outputs.front().size(1);
    if (width > std::ssize(classes_) && is_from_python_ && !model.is_resumed()) {
      refuse("the model gives ", width, " scores for an image, but the data has ",
             counted(std::ssize(classes_), "class", "classes"),
             "; build it for that number, as in ",
             "timm.create_model(NAME, num_classes=", classes_.size(), ")");
    }
    if (model.has_own_loss()) return {.model = model, .all = std::move(outputs), .log_probs = {}};
    return {.model = model, .all = {}, .log_probs = scores_in(outputs).log_softmax(1)};
  }

  /// Lets go of the images before the model runs, so that mixed ones add nothing to its peak.
  std::vector<at::Tensor> run(Model& model, at::Tensor images, const at::Tensor& mix = {}) const {
    const int64_t count = images.size(0);
    images = input_(images, model.input_type(), mix);
    std::vector<at::Tensor> outputs = model.all_outputs(images);
    const at::Tensor& scores = outputs.front();
    if (scores.dim() != 2 || scores.size(0) != count ||
        (scores.size(1) < std::ssize(classes_) && !is_one_logit(scores))) {
      refuse("the model gives ", scores.sizes(), " for ", counted(count, "image"),
             ", but it must give each a score for each of the ", classes_.size(), " classes");
    }
    return outputs;
  }

  /// A model for two classes may give only the log-odds of the second.
  bool is_one_logit(const at::Tensor& scores) const {
    return classes_.size() == 2 && scores.size(1) == 1;
  }

  at::Tensor scores_in(const std::vector<at::Tensor>& outputs) const {
    const at::Tensor scores = outputs.front().to(at::kFloat);
    return is_one_logit(scores) ? at::constant_pad_nd(scores, {1, 0}) : scores;
  }

  ClassList classes_;
  at::Device device_;
  ImageTransform transform_;
  ModelInput input_;
  AugmentConfig augment_;
  double smoothing_;
  bool is_from_python_;
};

}  // namespace

TaskFactory classification_task() {
  std::vector<std::string> keys = image_keys();
  keys.insert(keys.end(), {"augment.mixup", "augment.cutmix", "augment.mixup_prob",
                           "augment.mixup_switch_prob", "train.label_smoothing"});
  return {.name = "classification",
          .make = make_task<ClassificationTask>,
          .labels = Labels::kClass,
          .default_model = "resnet18",
          .own_keys = keys,
          .resolve = resolve_image_task,
          .cached_shape =
              [](const Config& config, Split split) {
                return split == Split::kTraining && config.augment.crop == "random_resized"
                           ? shape_for_crops(config.data)
                           : CachedShape{.short_side = validation_side(config.data)};
              },
          .exports_for_timm = true};
}

}  // namespace cairn
