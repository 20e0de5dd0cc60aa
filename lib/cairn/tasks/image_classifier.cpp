#include "cairn/tasks/image_classifier.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include <numeric>

#include "cairn/config/key.h"
#include "cairn/data/transforms/mixup.h"
#include "cairn/kernels/kernels.h"
#include "cairn/tasks/scores.h"

namespace cairn {

ImageClassifier::ImageClassifier(const Config& config, ClassList classes, at::Device device)
    : Task(config),
      config_(config),
      classes_(std::move(classes)),
      has_one_class_(find_task(config).labels == Labels::kClass),
      device_(device),
      transform_(config),
      input_(config.data, device),
      augment_(config.augment) {}

void ImageClassifier::see_training_data(const Dataset& data) {
  const TrainConfig& train = config_.train;
  if (!train.balance_classes && train.class_weights.empty()) return;
  std::vector<double> weights = named_class_weights(config_, classes_);
  const std::vector<int64_t> counts = count_classes(data);
  if (train.balance_classes) {
    const auto present = static_cast<double>(std::ssize(counts) - std::ranges::count(counts, 0));
    std::ranges::transform(counts, weights, weights.begin(), [&](int64_t count, double weight) {
      return count == 0 ? weight
                        : weight * balancing_weight(static_cast<double>(count),
                                                    static_cast<double>(data.size()), present);
    });
  }
  usual_weight_ = std::inner_product(counts.begin(), counts.end(), weights.begin(), 0.0) /
                  static_cast<double>(data.size());
  weights_ = at::tensor(weights).to(at::kFloat).to(device_);
}

void ImageClassifier::check_model(Model& model, const Batch& batch) const {
  if (!config_.model.script) return;  // Any other was built for the classes.
  const at::Tensor scores = run(model, batch[kImages]).front();
  require_logits(config_, scores);
  const int64_t width = scores.size(1);
  if (width > std::ssize(classes_)) {
    refuse("the model gives ", width, " scores for an image, but the data has ",
           counted(std::ssize(classes_), "class", "classes"), "; build it for that number, as in ",
           "timm.create_model(NAME, num_classes=", classes_.size(), ")");
  }
}

void ImageClassifier::begin_epoch(int64_t epoch) {
  const std::optional<int64_t>& last = config_.augment.mixup_off_epoch;
  augment_.mixup_prob = last && epoch >= *last ? 0 : config_.augment.mixup_prob;
}

at::Tensor ImageClassifier::Mixing::blend(
    const at::Tensor& labels, const std::function<at::Tensor(const at::Tensor&)>& value_for) const {
  if (share_on_device.defined()) {
    return value_for(labels.flip(0)).lerp(value_for(labels), share_on_device);
  }
  const at::Tensor own = value_for(labels);
  return share < 1 ? own.mul(share).add(value_for(labels.flip(0)), 1 - share) : own;
}

Loss ImageClassifier::loss(Model& model, const Batch& batch, const Draws& draws) const {
  if (!mixes(augment_) || (!draws.recorded.defined() && !kernels::uses_gpu_kernels(device_))) {
    auto [images, lam] = mix_images(batch[kImages], augment_, draws.key);
    return train_on(model, std::move(images), batch[kLabels], {.share = lam, .share_on_device = {}},
                    {});
  }
  // A graph and the kernel that mixes both read the draws from the device.
  at::Tensor mix = draws.recorded;
  if (!mix.defined()) {
    const std::vector<float> numbers = draw(draws.key);
    mix = at::empty({std::ssize(numbers)}, device_);
    queue_write(std::as_bytes(std::span(numbers)), mix);
  }
  return train_on(model, batch[kImages], batch[kLabels], {.share_on_device = mix[Mix::kLam]}, mix);
}

std::vector<float> ImageClassifier::draw(uint64_t random_key) const {
  if (!mixes(augment_)) return {};
  return draw_mix(transform_.shape().height, transform_.shape().width, augment_, random_key)
      .numbers();
}

Loss ImageClassifier::train_on(Model& model, at::Tensor images, const at::Tensor& labels,
                               const Mixing& mixing, const at::Tensor& mix) const {
  const std::vector<at::Tensor> outputs = run(model, std::move(images), mix);
  if (!model.has(Function::kLoss)) return usual_loss(scores_in(outputs), labels, mixing);
  return Loss::of_mean(
      mixing.blend(labels, [&](const at::Tensor& own) { return own_loss(model, outputs, own); }));
}

std::vector<at::Tensor> ImageClassifier::run(Model& model, at::Tensor images,
                                             const at::Tensor& mix) const {
  const int64_t count = images.size(0);
  images = input_(images, model.input_type(), mix);
  std::vector<at::Tensor> outputs = model.run(Function::kForward, {images});
  const at::Tensor& scores = outputs.front();
  if (scores.dim() != 2 || scores.size(0) != count ||
      (scores.size(1) < std::ssize(classes_) && !is_one_logit(scores))) {
    refuse("the model gives ", scores.sizes(), " for ", counted(count, "image"),
           ", but it must give each a score for each of the ", classes_.size(), " classes");
  }
  return outputs;
}

// A model that chooses between two classes may give only the log-odds of the second.
bool ImageClassifier::is_one_logit(const at::Tensor& scores) const {
  return classes_.size() == 2 && scores.size(1) == 1 && has_one_class_;
}

at::Tensor ImageClassifier::scores_in(const std::vector<at::Tensor>& outputs) const {
  const at::Tensor scores = outputs.front().to(at::kFloat);
  return is_one_logit(scores) ? at::constant_pad_nd(scores, {1, 0}) : scores;
}

Prediction ImageClassifier::predict(Model& model, Image image,
                                    const PredictOptions& options) const {
  const at::Tensor input = input_.batch_of(transform_.for_validation(std::move(image)));
  if (options.wants_embeddings) return embedding_of(model, input_(input, model.input_type()));
  const at::Tensor scores = scores_in(run(model, input))[0].cpu();
  const at::Tensor probs = probabilities(scores);
  const at::Tensor order = scores.argsort(/*stable=*/true, 0, /*descending=*/true);
  Json answers = Json::array();
  std::vector<std::string> lines;
  for (int64_t place = 0; place < std::min(options.top, order.numel()); ++place) {
    const auto index = order[place].item<int64_t>();
    answers.push_back({{"class", index < std::ssize(classes_) ? classes_[static_cast<size_t>(index)]
                                                              : cat(index)},
                       {"index", index},
                       {"probability", probs[index].item<double>()},
                       {"logit", scores[index].item<double>()}});
    lines.push_back(describe_answer(answers.back().at("probability"), answers.back().at("class")));
  }
  Prediction prediction{.answer = {{"top", answers}}, .lines = lines};
  if (!options.wants_table) return prediction;
  const auto* const first = probs.const_data_ptr<float>();
  prediction.row = {.table = "predictions",
                    .prefix = "",
                    .values = {first, first + classes_.size()},
                    .columns = classes_};
  if (has_one_class_) prediction.row->label = answers.front().at("class");
  return prediction;
}

std::vector<Image> ImageClassifier::preview(const Batch& batch, uint64_t random_key) const {
  return input_.pictures(mix_images(batch[kImages], augment_, random_key).images);
}

TaskFactory ImageClassifier::factory() {
  using enum Feature;
  return {.name = {},
          .make = nullptr,
          .default_model = "resnet18",
          .own_keys = keys_of_any_images({kImageTransform, kClassScores}),
          .resolve = resolve_image_task,
          .cached_shape =
              [](const Config& config, Split split) {
                return split == Split::kTraining && config.augment.crop == "random_resized"
                           ? shape_for_crops(config.data)
                           : CachedShape{.size = validation_frame(config.data)};
              },
          .exports_for_timm = true};
}

}  // namespace cairn
