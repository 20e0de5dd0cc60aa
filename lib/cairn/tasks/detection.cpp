#include "cairn/tasks/detection.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/tensor.h>

#include <numeric>
#include <ranges>

#include "cairn/config/key.h"
#include "cairn/data/transforms/detection.h"
#include "cairn/image/drawing.h"
#include "cairn/models/architectures.h"
#include "cairn/tasks/average_precision.h"
#include "cairn/tasks/detectors/detector.h"
#include "cairn/tasks/model_input.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// Returns the box in shares of the part of the model's input that the source image has.
Box in_source(Box box, const Box& source) {
  for (float* x : {&box.left, &box.right}) *x = (*x - source.left) / (source.right - source.left);
  for (float* y : {&box.top, &box.bottom}) *y = (*y - source.top) / (source.bottom - source.top);
  return box.clipped();
}

std::vector<float> floats_on_host(const at::Tensor& rows) {
  std::vector<float> values(static_cast<size_t>(rows.numel()));
  at::from_blob(values.data(), rows.sizes()).copy_(rows);
  return values;
}

/// All of detection that is the same for any `Detector`.
class DetectionTask final : public Task {
 public:
  DetectionTask(const Config& config, ClassList classes, at::Device device)
      : Task(config),
        classes_(std::move(classes)),
        device_(device),
        transform_(config),
        input_(config.data, device),
        detector_(find_detector(config).make({.config = config,
                                              .classes = std::ssize(classes_),
                                              .width = transform_.size().width,
                                              .height = transform_.size().height,
                                              .device = device})),
        target_count_(std::ssize(detector_->target_spec())) {}

  /// The image, the detector's targets, and the edges of the source image within the first.
  std::vector<TensorSpec> batch_spec() const override {
    std::vector<TensorSpec> parts = detector_->target_spec();
    parts.insert(parts.begin(), input_.spec());
    parts.push_back({.sizes = {kEdges}, .type = at::kFloat});
    return parts;
  }

  void load(Sample sample, const Batch& batch, int64_t row) const override {
    store(sample.random ? transform_.for_training(sample.data, sample.index, *sample.random,
                                                  sample.epoch, bad_images())
                        : transform_.for_validation(sample.data, sample.index),
          batch, row);
  }

  void fit_model(Model& model, const Dataset& data) const override {
    constexpr int64_t kMaxImages = 256;
    detector_->fit_model(model, [&] {
      std::vector<Box> objects;
      const int64_t count = std::min(data.size(), kMaxImages);
      for (int64_t i = 0; i < count; ++i) {
        try {
          std::ranges::copy(transform_.for_validation(data, i * data.size() / count).boxes,
                            std::back_inserter(objects));
        } catch (const BadImage&) {
          continue;  // Training deals with it as data.bad_images says.
        }
      }
      std::erase_if(objects, [](const Box& box) { return box.is_ignored; });
      return objects;
    });
  }

  Loss loss(Model& model, const Batch& batch, const Draws& /*draws*/) const override {
    return detector_->loss(
        detector_->loss_terms(run(model, batch.front()), targets_of(batch)).sum(0));
  }
  std::vector<std::string> loss_terms() const override { return detector_->logged_terms(); }

  EvalRows eval_step(Model& model, const Batch& batch) const override {
    const Detector::Outputs outputs = run(model, batch.front());
    const at::Tensor rows =
        at::cat({detector_->loss_terms(outputs, targets_of(batch)), sources_of(batch),
                 detector_->candidates(outputs, Detector::Use::kScoring)},
                1);
    return [this, values = floats_on_host(rows), width = static_cast<size_t>(rows.size(1))] {
      std::vector<float> results;
      for (size_t first = 0; first < values.size(); first += width) {
        append_eval_row(std::span(values).subspan(first, width), results);
      }
      return results;
    };
  }

  int64_t eval_width() const override {
    return detector_->term_count() + detector_->most_detections() * kDetectionWidth;
  }

  std::vector<Metric> metric_specs() const override {
    return {Metric::lowest("loss"), Metric::highest("map50"), Metric::highest("map50_95")};
  }

  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    std::vector<double> sums(static_cast<size_t>(detector_->term_count()));
    for (int64_t column = 0; double& sum : sums) sum = outputs.sum(column++);
    const auto means = match(outputs).means();
    return {detector_->loss(at::tensor(sums)).value.item<double>(), means.front(), mean_of(means)};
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
    std::vector<std::pair<Box, std::string>> wrong;
    for (const auto& [box, score] : within(PredictOptions(), detections_in(outputs, sample))) {
      const auto object = std::ranges::find_if(
          missed, [&box](const Box& one) { return one.label == box.label && one.iou(box) >= 0.5; });
      if (object == missed.end()) {
        wrong.emplace_back(box, "not " + classes_.at(static_cast<size_t>(box.label)));
      } else {
        missed.erase(object);
      }
    }
    std::erase_if(missed, [](const Box& box) { return box.is_ignored; });
    const std::string caption = cat(missed.size(), " missed, ", wrong.size(), " false");
    for (const Box& box : missed) wrong.emplace_back(box, "");
    if (wrong.empty()) return std::nullopt;
    return Mistake{.size = static_cast<double>(wrong.size()),
                   .caption = caption,
                   .draw = [wrong](Image picture) {
                     for (const auto& [box, words] : wrong) draw_box(picture, box, words);
                     return picture;
                   }};
  }

  Json coco_results(const EvalOutputs& outputs) const {
    const Dataset& data = outputs.data;
    const std::vector<std::string>& ids = data.find_field(Field::Kind::kBoxes)->class_ids;
    Json results = Json::array();
    for (const int64_t sample : outputs.valid) {
      Json image_id;
      if (data.find_field(kIdField) != nullptr) {
        image_id = Json::parse(std::get<std::string>(data.value(sample, kIdField)));
      }
      if (image_id.is_null()) {
        const std::string stem = Path(data.sample_name(sample)).stem();
        image_id = parse_integer(stem) ? Json(parse_integer(stem).value()) : Json(stem);
      }
      const Image image = data.image(sample);
      const double width = image.width;
      const double height = image.height;
      for (const auto& [box, score] : detections_in(outputs, sample)) {
        const Json category =
            ids.empty() ? Json() : Json::parse(ids.at(static_cast<size_t>(box.label)));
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

  std::vector<Image> visualize(Model& model, const Batch& batch) const override {
    return with_boxes(batch, detect(model, batch.front()));
  }

  std::vector<Image> preview(const Batch& batch, uint64_t /*random_key*/) const override {
    std::vector<std::vector<Detection>> objects(static_cast<size_t>(batch.front().size(0)));
    for (int64_t row = 0; auto& own : objects) {
      own = detector_->objects_in(targets_of(batch), row++);
    }
    return with_boxes(batch, objects);
  }

  Prediction predict(Model& model, Image image, const PredictOptions& options) const override {
    const BoxedImage input = transform_.for_validation(image);
    std::vector<Detection> found =
        within(options, detect(model, batch_of(input.image, device_)).front());
    for (Detection& one : found) one.box = in_source(one.box, input.source);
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
  static constexpr int64_t kEdges = 4;
  /// A row from `eval_step` has the terms of the loss, and then each detection's score, edges and
  /// label.
  static constexpr int64_t kDetectionWidth = 6;

  Batch targets_of(const Batch& batch) const {
    return {batch.begin() + 1, batch.begin() + 1 + target_count_};
  }
  const at::Tensor& sources_of(const Batch& batch) const {
    return batch[static_cast<size_t>(1 + target_count_)];
  }

  void store(const BoxedImage& sample, const Batch& batch, int64_t row) const {
    std::ranges::copy(sample.image.pixels, row_of<uint8_t>(batch.front(), row));
    detector_->encode(sample.boxes, targets_of(batch), row);
    const Box& source = sample.source;
    std::ranges::copy(std::array{source.left, source.top, source.right, source.bottom},
                      row_of<float>(sources_of(batch), row));
  }

  void append_eval_row(std::span<const float> begun, std::vector<float>& rows) const {
    const size_t end = rows.size() + static_cast<size_t>(eval_width());
    const auto terms = static_cast<size_t>(detector_->term_count());
    std::ranges::copy(begun.first(terms), std::back_inserter(rows));
    const auto edges = begun.subspan(terms, kEdges);
    const Box source{.left = edges[0], .top = edges[1], .right = edges[2], .bottom = edges[3]};
    for (const auto& [found, score] :
         detector_->detect(begun.subspan(terms + kEdges), Detector::Use::kScoring)) {
      const Box box = in_source(found, source);
      rows.insert(rows.end(),
                  {score, box.left, box.top, box.right, box.bottom, static_cast<float>(box.label)});
    }
    rows.resize(end);
  }

  std::vector<Detection> detections_in(const EvalOutputs& outputs, int64_t sample) const {
    std::vector<Detection> found;
    for (const float* at = row_of<float>(outputs.rows, sample) + detector_->term_count();
         std::ssize(found) < detector_->most_detections() && at[0] > 0; at += kDetectionWidth) {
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

  Detector::Outputs run(Model& model, const at::Tensor& images) const {
    return detector_->run(model, input_(images, model.input_type()));
  }

  std::vector<std::vector<Detection>> detect(Model& model, const at::Tensor& images) const {
    const at::Tensor rows =
        detector_->candidates(run(model, images), Detector::Use::kShowing).contiguous().cpu();
    std::vector<std::vector<Detection>> found(static_cast<size_t>(rows.size(0)));
    for (int64_t row = 0; auto& own : found) {
      own = detector_->detect({row_of<float>(rows, row++), static_cast<size_t>(rows.size(1))},
                              Detector::Use::kShowing);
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
          image, box.clipped(),
          cat(classes_.at(static_cast<size_t>(box.label)), score < 1 ? " " + fixed(score, 2) : ""));
    }
  }

  std::vector<Image> with_boxes(const Batch& batch,
                                const std::vector<std::vector<Detection>>& found) const {
    std::vector<Image> images = images_of(batch.front());
    for (size_t i = 0; i < images.size(); ++i) {
      draw_boxes(images[i], within(PredictOptions(), found[i]));
    }
    return images;
  }

  ClassList classes_;
  at::Device device_;
  BoxTransform transform_;
  ModelInput input_;
  std::unique_ptr<Detector> detector_;
  int64_t target_count_;
};

void resolve_detection_settings(Config& config, const Dataset* train) {
  const DetectorFactory& detector = find_detector(config);
  if (!config.data.image_size) {
    config.data.image_size = find_architecture(config).default_image_size;
  }
  if (!config.data.letterbox) config.data.letterbox = detector.letterboxes;
  resolve_box_settings(config);
  detector.resolve(config, train);
  require_fitting_normalisation(config);
}

}  // namespace

Json coco_results(const Task& task, const EvalOutputs& outputs) {
  const auto* detection = dynamic_cast<const DetectionTask*>(&task);
  if (detection == nullptr) refuse("COCO's results are for task: detection");
  return detection->coco_results(outputs);
}

TaskFactory detection_task() {
  return {.name = "detection",
          .make = make_task<DetectionTask>,
          .labels = Labels::kBoxes,
          .default_model = "ssdlite_mobilenetv3",
          .own_keys = keys_for({Feature::kSquareImages, Feature::kBoxTransform}),
          .keys_with_model =
              [](const Config& config) { return keys_for({find_detector(config).feature}); },
          .resolve = resolve_detection_settings,
          .cached_shape = BoxTransform::cached_shape};
}

}  // namespace cairn
