#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/smooth_l1_loss.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <numeric>
#include <ranges>

#include "cairn/data/transforms/detection.h"
#include "cairn/image/drawing.h"
#include "cairn/models/architectures.h"
#include "cairn/tasks/average_precision.h"
#include "cairn/tasks/model_input.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// The loader matches boxes to anchors, so a batch has the same size however many boxes there are.
class DetectionTask final : public Task {
 public:
  DetectionTask(const Config& config, ClassList classes, at::Device device)
      : Task(config),
        classes_(std::move(classes)),
        device_(device),
        transform_(config),
        input_(config.data, device),
        anchors_(transform_.size()) {}

  std::vector<TensorSpec> batch_spec() const override {
    return {{.sizes = {transform_.size(), transform_.size(), Image::kChannels}},
            {.sizes = {anchors_.count()}, .type = at::kLong},
            {.sizes = {anchors_.count(), Anchors::kOffsets}, .type = at::kFloat}};
  }

  void load(const Dataset& dataset, int64_t index, std::optional<Random> random, const Batch& batch,
            int64_t row) const override {
    const BoxedImage sample = random ? transform_.for_training(dataset, index, *random)
                                     : transform_.for_validation(dataset, index);
    std::ranges::copy(sample.image.pixels, row_of<uint8_t>(batch[kImages], row));
    anchors_.assign(sample.boxes, row_of<int64_t>(batch[kClasses], row),
                    row_of<float>(batch[kOffsets], row));
  }

  at::Tensor loss(Model& model, const Batch& batch, uint64_t /*random_key*/) const override {
    const at::Tensor sums = losses(run(model, batch[kImages]), batch).sum(0);
    return sums[kLossSum] / sums[kMatches].clamp_min(1);
  }

  at::Tensor eval_step(Model& model, const Batch& batch) const override {
    const Output output = run(model, batch[kImages]);
    const at::Tensor rows = at::zeros({batch[kImages].size(0), kMaxDetections * kDetectionWidth});
    int64_t row = 0;
    for (const std::vector<Detection>& found : detect(output)) {
      auto* next = row_of<float>(rows, row++);
      for (const auto& [box, score] : found) {
        next = std::ranges::copy(std::array{score, box.left, box.top, box.right, box.bottom,
                                            static_cast<float>(box.label)},
                                 next)
                   .out;
      }
    }
    return at::cat({losses(output, batch), rows.to(device_)}, 1);
  }
  int64_t eval_width() const override { return kDetections + kMaxDetections * kDetectionWidth; }

  std::vector<std::string> metric_names() const override { return {"loss", "map50", "map50_95"}; }

  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    const auto means = match(outputs).means();
    return {outputs.sum(kLossSum) / std::max(outputs.sum(kMatches), 1.0), means.front(),
            mean_of(means)};
  }

  Json details(const EvalOutputs& outputs) const override {
    AveragePrecision precision = match(outputs);
    Json rows = Json::array();
    for (size_t label = 0; label < classes_.size(); ++label) {
      const auto found = precision.of_class(label);
      rows.push_back({{"name", classes_[label]},
                      {"boxes", precision.objects_of(label)},
                      {"ap50", found ? Json(found->front()) : Json()},
                      {"ap50_95", found ? Json(mean_of(*found)) : Json()}});
    }
    return {{"per_class", rows}};
  }

  std::optional<Mistake> find_mistake(const EvalOutputs& outputs, int64_t sample) const override {
    std::vector<Box> missed = outputs.data.boxes(sample);
    Mistake mistake{.size = 0, .caption = {}};
    for (const auto& [box, score] : within(PredictOptions(), detections_in(outputs, sample))) {
      const auto object = std::ranges::find_if(
          missed, [&box](const Box& one) { return one.label == box.label && one.iou(box) >= 0.5; });
      if (object == missed.end()) {
        mistake.boxes.emplace_back(box, "not " + classes_.at(static_cast<size_t>(box.label)));
      } else {
        missed.erase(object);
      }
    }
    std::erase_if(missed, [](const Box& box) { return box.is_ignored; });
    mistake.caption = cat(missed.size(), " missed, ", mistake.boxes.size(), " false");
    for (const Box& box : missed) mistake.boxes.emplace_back(box, "");
    mistake.size = static_cast<double>(mistake.boxes.size());
    return mistake.boxes.empty() ? std::nullopt : std::optional(mistake);
  }

  Json coco_results(const EvalOutputs& outputs) const override {
    const Dataset& data = outputs.data;
    Json results = Json::array();
    for (const int64_t sample : outputs.valid) {
      Json image_id = data.coco_image_id(sample);
      if (image_id.is_null()) {
        const std::string stem = Path(data.sample_name(sample)).stem();
        image_id = parse_integer(stem) ? Json(parse_integer(stem).value()) : Json(stem);
      }
      const Image image = data.image(sample);
      const double width = image.width;
      const double height = image.height;
      for (const auto& [box, score] : detections_in(outputs, sample)) {
        const Json category = data.coco_category_id(box.label);
        results.push_back({{"image_id", image_id},
                           {"category_id", category.is_null() ? Json(box.label) : category},
                           {"bbox",
                            {box.left * width, box.top * height, (box.right - box.left) * width,
                             (box.bottom - box.top) * height}},
                           {"score", score}});
      }
    }
    return results;
  }

  bool has_visualization() const override { return true; }

  std::vector<Image> visualize(Model& model, const Batch& batch) const override {
    return with_boxes(batch, detect(run(model, batch[kImages])));
  }

  std::vector<Image> preview(const Batch& batch, uint64_t /*random_key*/) const override {
    const at::Tensor probs =
        at::zeros({batch[kClasses].size(0), anchors_.count(), std::ssize(classes_) + 1});
    probs.scatter_(2, batch[kClasses].unsqueeze(2), 1);
    return with_boxes(batch, detect({.offsets = batch[kOffsets], .log_probs = probs.log()}));
  }

  Prediction predict(Model& model, Image image, const PredictOptions& options) const override {
    const Output output = run(model, batch_of(transform_.for_validation(image), device_));
    const std::vector<Detection> found = within(options, detect(output).front());
    const double width = image.width;
    const double height = image.height;
    Json boxes = Json::array();
    std::vector<std::string> lines;
    for (const auto& [box, score] : found) {
      boxes.push_back(
          {{"class", classes_.at(static_cast<size_t>(box.label))},
           {"index", box.label},
           {"score", score},
           {"box", {box.left * width, box.top * height, box.right * width, box.bottom * height}}});
      lines.push_back(describe_answer(score, boxes.back().at("class")) + "  at");
      for (const Json& edge : boxes.back().at("box")) lines.back() += " " + fixed(edge, 0);
    }
    draw_boxes(image, found);
    return {.answer = {{"width", image.width}, {"height", image.height}, {"boxes", boxes}},
            .summary = counted(std::ssize(found), "box", "boxes"),
            .lines = lines,
            .picture = Prediction::Picture{.suffix = "boxes", .image = std::move(image)}};
  }

 private:
  enum BatchPart : uint8_t { kImages, kClasses, kOffsets };
  /// The columns of a row from `eval_step`. Each detection is its score, its edges and its label.
  enum Column : uint8_t { kLossSum, kMatches, kDetections };
  static constexpr int64_t kDetectionWidth = 6;
  static constexpr int64_t kMaxDetections = 100;  // As in COCO's scores.

  /// Both are images x anchors x their numbers. Class 0 is the background.
  struct Output {
    at::Tensor offsets;
    at::Tensor log_probs;
  };

  static std::vector<Detection> detections_in(const EvalOutputs& outputs, int64_t sample) {
    std::vector<Detection> found;
    for (const float* at = row_of<float>(outputs.rows, sample) + kDetections;
         std::ssize(found) < kMaxDetections && at[0] > 0; at += kDetectionWidth) {
      found.push_back({.box = {.left = at[1],
                               .top = at[2],
                               .right = at[3],
                               .bottom = at[4],
                               .label = static_cast<int32_t>(at[5])},
                       .score = at[0]});
    }
    return found;
  }

  AveragePrecision match(const EvalOutputs& outputs) const {
    AveragePrecision precision(classes_.size());
    for (const int64_t sample : outputs.valid) {
      precision.add_image(detections_in(outputs, sample), outputs.data.boxes(sample));
    }
    return precision;
  }

  static double mean_of(std::span<const double> values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  }

  Output run(Model& model, const at::Tensor& images) const {
    const at::Tensor output = model.forward(input_(images, model.input_type())).to(at::kFloat);
    const std::array wanted{images.size(0), anchors_.count(),
                            Anchors::kOffsets + 1 + std::ssize(classes_)};
    if (output.sizes() != at::IntArrayRef(wanted)) {
      refuse(
          "the model gives ", output.sizes(), ", but a detector must give ",
          at::IntArrayRef(wanted),
          ": for each image and anchor, 4 offsets and a score for the background and each class");
    }
    return {.offsets = output.slice(2, 0, Anchors::kOffsets),
            .log_probs = output.slice(2, Anchors::kOffsets).log_softmax(2)};
  }

  /// For each image, the first two columns. The background counts only where it is hardest to
  /// tell, at three anchors for each that has an object.
  static at::Tensor losses(const Output& output, const Batch& batch) {
    const at::Tensor has_object = batch[kClasses].gt(0);
    const at::Tensor matches = has_object.sum(1);
    const at::Tensor mistakes = at::nll_loss(output.log_probs.flatten(0, 1),
                                             batch[kClasses].flatten(), {}, at::Reduction::None)
                                    .view_as(has_object);
    const at::Tensor hardness = mistakes.detach().masked_fill(has_object, -1);
    const at::Tensor ranks =
        hardness.argsort(/*stable=*/true, 1, /*descending=*/true).argsort(/*stable=*/true, 1);
    const at::Tensor is_hard = ranks.lt(matches.unsqueeze(1).mul(3));
    const at::Tensor distances =
        at::smooth_l1_loss(output.offsets, batch[kOffsets], at::Reduction::None).sum(2);
    const at::Tensor sums = ((mistakes + distances) * has_object + mistakes * is_hard).sum(1);
    return at::stack({sums, matches.to(at::kFloat)}, 1);
  }

  std::vector<std::vector<Detection>> detect(const Output& output) const {
    const at::Tensor offsets = output.offsets.contiguous().cpu();
    const at::Tensor probs = output.log_probs.exp().contiguous().cpu();
    const auto values_of = [](const at::Tensor& all, int64_t row) {
      return std::span<const float>(row_of<float>(all, row),
                                    static_cast<size_t>(all.size(1) * all.size(2)));
    };
    std::vector<std::vector<Detection>> found;
    found.reserve(static_cast<size_t>(offsets.size(0)));
    for (int64_t row = 0; row < offsets.size(0); ++row) {
      found.push_back(
          anchors_.detect(values_of(offsets, row), values_of(probs, row), kMaxDetections));
    }
    return found;
  }

  static std::vector<Detection> within(const PredictOptions& options,
                                       std::vector<Detection> found) {
    std::erase_if(found, [&](const Detection& one) { return one.score < options.min_score; });
    return found;
  }

  void draw_boxes(Image& image, const std::vector<Detection>& found) const {
    for (const auto& [box, score] : std::views::reverse(found)) {
      draw_box(
          image, box,
          cat(classes_.at(static_cast<size_t>(box.label)), score < 1 ? " " + fixed(score, 2) : ""));
    }
  }

  std::vector<Image> with_boxes(const Batch& batch,
                                const std::vector<std::vector<Detection>>& found) const {
    std::vector<Image> images = images_of(batch[kImages]);
    for (size_t i = 0; i < images.size(); ++i) {
      draw_boxes(images[i], within(PredictOptions(), found[i]));
    }
    return images;
  }

  ClassList classes_;
  at::Device device_;
  BoxTransform transform_;
  ModelInput input_;
  Anchors anchors_;
};

void resolve_detection_settings(Config& config, const Dataset* /*train*/) {
  if (!config.data.image_size) {
    config.data.image_size = find_architecture(config).default_image_size;
  }
  if (config.data.cache && !config.data.cache_side) {
    config.data.cache_side = config.data.image_size.value() * 3 / 2;
  }
  if (!config.augment.flip) config.augment.flip = 0.5;
  if (!config.augment.crop) config.augment.crop = "random_resized";
  if (config.augment.crop == "padded") {
    config.refuse_key("augment.crop", "must be random_resized or none for detection");
  }
}

}  // namespace

TaskFactory detection_task() {
  return {
      .name = "detection",
      .make = make_task<DetectionTask>,
      .labels = Labels::kBoxes,
      .default_model = "ssdlite_mobilenetv3",
      .own_keys = {"data.image_size", "data.cache_side", "data.mean", "data.std", "augment.scale",
                   "augment.ratio", "augment.random_interpolation", "augment.color_jitter"},
      .resolve = resolve_detection_settings,
      .cached_shape = [](const Config& config, Split split) {
        const int64_t size = config.data.image_size.value();
        return split == Split::kTraining ? shape_for_crops(config.data)
                                         : CachedShape{.width = size, .height = size};
      }};
}

}  // namespace cairn
