#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include <ATen/ops/nll_loss2d.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/upsample_bilinear2d.h>

#include <deque>
#include <future>
#include <mutex>

#include "cairn/core/host.h"
#include "cairn/data/python/python_dataset.h"
#include "cairn/data/transforms/segmentation.h"
#include "cairn/image/drawing.h"
#include "cairn/launch/watchdog.h"
#include "cairn/tasks/mask_sketch.h"
#include "cairn/tasks/model_input.h"
#include "cairn/tasks/pixel_scores.h"
#include "cairn/tasks/scores.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

Size window_size(const DataConfig& data) {
  return {.width = static_cast<int>(data.window.value().at(0)),
          .height = static_cast<int>(data.window.value().at(1))};
}

/// Copies the part of `from` to the same place in `into`, once that is moved right and down.
void copy_part(const Mask& from, const Rectangle& part, Mask& into, int right = 0, int down = 0) {
  for (int y = part.top; y < part.top + part.height; ++y) {
    std::copy_n(from.row(y) + part.left, part.width, into.row(y + down) + part.left + right);
  }
}

/// Returns the mask of a whole image, from those of its windows.
Mask stitch(Size image, Size window,
            const std::function<Mask(int64_t, const Rectangle&)>& mask_of) {
  const Windows windows(image, window);
  Mask whole(image);
  for (int64_t number = 0; number < windows.count(); ++number) {
    const Rectangle place = windows.place(number);
    copy_part(mask_of(number, place), windows.own_part(number), whole, place.left, place.top);
  }
  return whole;
}

/// Returns the masks in a tensor of N x H x W classes.
std::vector<Mask> masks_in(const at::Tensor& classes) {
  std::vector<Mask> masks;
  for (const at::Tensor& row : classes.to(at::kShort).cpu().contiguous().unbind()) {
    Mask& mask = masks.emplace_back(
        Size{.width = static_cast<int>(row.size(1)), .height = static_cast<int>(row.size(0))});
    std::copy_n(row.const_data_ptr<int16_t>(), mask.classes.size(), mask.classes.begin());
  }
  return masks;
}

/// The last few validation samples, so that a large image is not decoded for each of its windows.
class RecentSamples {
 public:
  using Shared = std::shared_future<std::pair<Image, Mask>>;

  Shared get(const Sample& sample) {
    constexpr size_t kKept = 2;
    const std::string origin = sample.data.sample_origin(sample.index);
    std::packaged_task read([&sample] { return sample.data.image_and_mask(sample.index); });
    Shared own = read.get_future();
    if (sample.piece > 0) {
      const std::scoped_lock lock(mutex_);
      const auto found = std::ranges::find(recent_, origin, &decltype(recent_)::value_type::first);
      if (found != recent_.end()) return found->second;
    }
    read();
    own.get();  // A failure is not kept, since it may pass.
    if (sample.piece == 0) return own;
    const std::scoped_lock lock(mutex_);
    recent_.emplace_back(origin, own);
    if (recent_.size() > kKept) recent_.pop_front();
    return own;
  }

 private:
  std::mutex mutex_;
  std::deque<std::pair<std::string, Shared>> recent_;
};

/// A batch has the images and their masks. In validation those are windows, in each of which the
/// pixels that belong to another are ignored.
class SegmentationTask final : public Task {
 public:
  SegmentationTask(const Config& config, ClassList classes, at::Device device)
      : Task(config),
        config_(config),
        classes_(std::move(classes)),
        window_(window_size(config.data)),
        crops_(config.data, device),
        windows_(config.data, window_, device) {
    if (!config.train.class_weights.empty()) {
      const at::Tensor weights = at::tensor(named_class_weights(config, classes_));
      weights_ = weights.div(weights.mean()).to(device, at::kFloat);
    }
  }

  std::vector<TensorSpec> batch_spec() const override { return spec_for(crops_); }
  std::optional<std::vector<TensorSpec>> validation_spec() const override {
    return spec_for(windows_);
  }

  std::vector<int64_t> count_pieces(const Dataset& data) const override {
    std::vector<int64_t> counts(static_cast<size_t>(data.size()), 1);

    for_each_watched(
        data.size(), as_python(&data) != nullptr ? 1 : usable_cores(), [&](int64_t index) {
          bad_images().attempt([&] {
            counts[static_cast<size_t>(index)] = Windows(data.mask(index).size, window_).count();
          });
        });
    return counts;
  }

  void load(Sample sample, const Batch& batch, int64_t row) const override {
    if (sample.random) {
      const auto [image, mask] = sample.data.image_and_mask(sample.index);
      const View view = draw_view(image.size(), config_, *sample.random);
      Image seen = view.of(image, config_.data.mean);
      augment_colours(seen, config_.augment, *sample.random);
      crops_.write(std::move(seen), batch[kImages], row);
      std::ranges::copy(view.of(mask).classes, row_of<int16_t>(batch[kMasks], row));
      return;
    }
    const RecentSamples::Shared shared = recent_.get(sample);
    const auto& [image, mask] = shared.get();
    const Windows windows(image.size(), window_);
    const View view = View::of_part(windows.place(sample.piece));
    windows_.write(view.of(image, config_.data.mean), batch[kImages], row);
    Mask own(window_);
    copy_part(view.of(mask), windows.own_part(sample.piece), own);
    std::ranges::copy(own.classes, row_of<int16_t>(batch[kMasks], row));
  }

  void check_model(Model& model, const Batch& batch) const override {
    if (config_.model.script) {
      require_logits(config_, model.forward(crops_(batch[kImages], model.input_type())));
    }
  }

  /// An image weighs as much as its pixels that are not ignored, also in the Dice loss.
  Loss loss(Model& model, const Batch& batch, const Draws& /*draws*/) const override {
    const at::Tensor truth = batch[kMasks].to(at::kLong);
    const at::Tensor log_probs = run(model, crops_, batch[kImages]).log_softmax(1);
    const at::Tensor counts = truth.ge(0).to(at::kFloat);
    const at::Tensor weights =
        (weights_.defined() ? weights_.take(truth.clamp_min(0)).mul_(counts) : counts).mean({1, 2});
    const at::Tensor entropy = pixel_losses(log_probs, truth, weights_).mean({1, 2}).sum();
    if (config_.train.dice_weight == 0) return Loss::of_sum(entropy, weights.sum());

    const at::Tensor probs = log_probs.exp().mul(counts.unsqueeze(1));
    const at::Tensor is_own =
        at::arange(log_probs.size(1), truth.options()).view({-1, 1, 1}).eq(truth.unsqueeze(1));
    const at::Tensor dice =
        probs.mul(is_own).sum({2, 3}).mul(2).add(1).div(probs.add(is_own).sum({2, 3}).add(1));
    const at::Tensor missed = dice.mean(1).neg().add(1).mul(weights).sum();
    Loss total = Loss::of_sum(entropy.add(missed, config_.train.dice_weight), weights.sum());
    total.terms = {entropy.detach(), missed.detach()};
    return total;
  }
  std::string loss_name() const override {
    return config_.train.dice_weight > 0 ? "cross-entropy and Dice" : "cross-entropy";
  }
  std::vector<std::string> loss_terms() const override {
    if (config_.train.dice_weight == 0) return {};
    return {"cross_entropy", "dice_loss"};
  }

  /// A row has the sum of the pixels' losses, their number, and then the counts of `PixelScores`.
  EvalRows eval_step(Model& model, const Batch& batch) const override {
    const at::Tensor scores = run(model, windows_, batch[kImages]);
    const std::vector<Mask> found = masks_in(scores.argmax(1));
    const std::vector<Mask> truth = masks_in(batch[kMasks]);
    RecordedRows result{
        .rows = at::constant_pad_nd(pixel_losses(scores.log_softmax(1), batch[kMasks].to(at::kLong))
                                        .sum({1, 2})
                                        .cpu()
                                        .unsqueeze(1),
                                    {0, eval_width() - 1}),
        .record = {}};
    for (size_t number = 0; number < found.size(); ++number) {
      const std::span row(row_of<float>(result.rows, static_cast<int64_t>(number)),
                          static_cast<size_t>(eval_width()));
      row[kPixels] = static_cast<float>(window_.area() -
                                        std::ranges::count(truth[number].classes, Mask::kIgnored));
      PixelScores::count(truth[number].classes, found[number].classes, row.subspan(kCounts));
      append_sketch(found[number].classes, window_, result.record);
    }
    return result;
  }
  int64_t eval_width() const override {
    return kCounts + PixelScores::kCountsPerClass * std::ssize(classes_);
  }

  std::vector<Metric> metric_specs() const override {
    return {Metric::lowest("loss"), Metric::highest("accuracy"), Metric::highest("dice"),
            Metric::highest("miou")};
  }

  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    double losses = 0;
    double pixels = 0;
    for (const int64_t row : rows_of(outputs, outputs.valid)) {
      losses += row_of<float>(outputs.rows, row)[kLoss];
      pixels += row_of<float>(outputs.rows, row)[kPixels];
    }
    const PixelScores scores = score(outputs, outputs.valid);
    return {losses / pixels, scores.accuracy(), scores.mean_dice(), scores.mean_iou()};
  }

  Json details(const EvalOutputs& outputs) const override {
    return {{"per_class", score(outputs, outputs.valid).per_class(classes_)}};
  }

  std::optional<Mistake> find_mistake(const EvalOutputs& outputs, int64_t sample) const override {
    const double wrong = 1 - score(outputs, {sample}).accuracy();
    if (wrong == 0) return std::nullopt;
    const auto draw = [this, &outputs, sample](const Image& picture) {
      const Mask truth = outputs.data.mask(sample);
      const Mask found =
          stitch(truth.size, window_, [&](int64_t number, const Rectangle& /*place*/) {
            return find_sketch(outputs.records,
                               outputs.first_rows[static_cast<size_t>(sample)] + number, window_);
          });
      const View shrunk{.size = picture.size(),
                        .x = truth.size.width / 2.0,
                        .y = truth.size.height / 2.0,
                        .zoom = static_cast<double>(picture.size().longer()) / truth.size.longer()};
      return side_by_side(overlay(picture, shrunk.of(truth)), overlay(picture, shrunk.of(found)));
    };
    return Mistake{.size = wrong,
                   .caption = cat("the truth and the prediction: ", fixed(100 * wrong, 1),
                                  "% of the pixels differ"),
                   .draw = draw};
  }

  std::vector<Image> visualize(Model& model, const Batch& batch) const override {
    const std::vector<Mask> found = masks_in(run(model, windows_, batch[kImages]).argmax(1));
    const std::vector<Mask> truth = masks_in(batch[kMasks]);
    std::vector<Image> pictures = windows_.pictures(batch[kImages]);
    for (size_t row = 0; row < pictures.size(); ++row) {
      pictures[row] =
          side_by_side(overlay(pictures[row], truth[row]), overlay(pictures[row], found[row]));
    }
    return pictures;
  }

  std::vector<Image> preview(const Batch& batch, uint64_t /*random_key*/) const override {
    std::vector<Image> pictures = crops_.pictures(batch[kImages]);
    std::ranges::transform(pictures, masks_in(batch[kMasks]), pictures.begin(), overlay);
    return pictures;
  }

  Prediction predict(Model& model, Image image, const PredictOptions& /*options*/) const override {
    Mask mask = stitch(image.size(), window_, [&](int64_t /*number*/, const Rectangle& place) {
      const at::Tensor input = windows_.batch_of(View::of_part(place).of(image, config_.data.mean));
      return masks_in(run(model, windows_, input).cpu().argmax(1)).front();
    });
    Prediction prediction{
        .answer = {{"width", image.width}, {"height", image.height}, {"classes", Json::array()}}};
    std::map<int16_t, int64_t> pixels;
    for (const int16_t label : mask.classes) ++pixels[label];
    for (const auto& [label, count] : pixels) {
      const std::string& name = classes_.at(static_cast<size_t>(label));
      prediction.answer["classes"].push_back(
          {{"class", name}, {"index", label}, {"pixels", count}});
      prediction.lines.push_back(describe_answer(
          static_cast<double>(count) / static_cast<double>(mask.size.area()), name));
    }
    prediction.picture = {.suffix = "overlay",
                          .image = overlay(picture_of(std::move(image)), mask)};
    prediction.mask = {std::move(mask), class_palette(std::ssize(classes_))};
    return prediction;
  }

 private:
  enum BatchPart : uint8_t { kImages, kMasks };
  enum Column : uint8_t { kLoss, kPixels, kCounts };

  static std::vector<TensorSpec> spec_for(const ModelInput& input) {
    const TensorSpec images = input.spec();
    return {images, {.sizes = {images.sizes[0], images.sizes[1]}, .type = at::kShort}};
  }

  /// CUDA has no deterministic kernel that also sums them.
  static at::Tensor pixel_losses(const at::Tensor& log_probs, const at::Tensor& truth,
                                 const at::Tensor& weights = {}) {
    return at::nll_loss2d(log_probs, truth, weights, at::Reduction::None, Mask::kIgnored);
  }

  /// Returns N x classes x H x W scores in fp32.
  at::Tensor run(Model& model, const ModelInput& input, const at::Tensor& images) const {
    at::Tensor scores = model.forward(input(images, model.input_type())).to(at::kFloat);
    // A model that chooses between two classes may give only the log-odds of the second.
    if (scores.dim() == 4 && scores.size(1) == 1 && classes_.size() == 2) {
      scores = at::constant_pad_nd(scores, {0, 0, 0, 0, 1, 0});
    }
    if (scores.dim() != 4 || scores.size(1) != std::ssize(classes_)) {
      refuse("the model gives ", scores.sizes(), " for ", counted(images.size(0), "image"),
             ", but it must give each a map for each of the ", classes_.size(),
             " classes: ", join_some(classes_));
    }
    const at::IntArrayRef size = images.sizes().slice(1, 2);
    return scores.sizes().slice(2) == size
               ? scores
               : at::upsample_bilinear2d(scores, size, /*align_corners=*/false);
  }

  static std::vector<int64_t> rows_of(const EvalOutputs& outputs,
                                      const std::vector<int64_t>& samples) {
    std::vector<int64_t> rows;
    for (const int64_t sample : samples) {
      const auto ends = outputs.first_rows.subspan(static_cast<size_t>(sample), 2);
      for (int64_t row = ends[0]; row < ends[1]; ++row) rows.push_back(row);
    }
    return rows;
  }

  PixelScores score(const EvalOutputs& outputs, const std::vector<int64_t>& samples) const {
    PixelScores scores(classes_.size());
    for (const int64_t row : rows_of(outputs, samples)) {
      scores.add(row_of<float>(outputs.rows, row) + kCounts);
    }
    return scores;
  }

  const Config& config_;
  ClassList classes_;
  Size window_;
  ModelInput crops_;
  ModelInput windows_;
  at::Tensor weights_;  ///< Undefined if all are 1.
  mutable RecentSamples recent_;
};

/// Returns the widths and the heights of a few images, each in rising order.
std::array<std::vector<int64_t>, 2> sides_of_some(const Dataset& train) {
  constexpr int64_t kSampled = 32;
  std::array<std::vector<int64_t>, 2> sides;
  for (const int64_t index : some_samples(train, kSampled)) {
    try {
      const Size size = train.mask(index).size;
      sides[0].push_back(size.width);
      sides[1].push_back(size.height);
    } catch (const BadImage&) {
      continue;  // Training deals with it as data.bad_images says.
    }
  }
  if (sides[0].empty()) train.mask(0);  // It says what is wrong.
  std::ranges::for_each(sides, std::ranges::sort);
  return sides;
}

void resolve_segmentation(Config& config, const Dataset* train) {
  constexpr int64_t kLeastSide = 8;
  constexpr int64_t kLargestCrop = 256;
  constexpr int64_t kLargestWindow = 512;
  DataConfig& data = config.data;
  if (config.model.script && data.image_size) {
    const std::vector saved{data.image_width(), data.image_height()};
    if (data.window.value_or(saved) != saved) {
      config.refuse_key("data.window", "must be the size for which the model was saved; remove it");
    }
    data.window = saved;
  }
  if (!data.image_size || !data.window) {
    if (train == nullptr) refuse("this model does not say its data.image_size and data.window");
    const auto [widths, heights] = sides_of_some(*train);
    const bool is_cropped = train->find_field(Field::Kind::kImage)->prepared.has_value();
    const auto crop = [&](const std::vector<int64_t>& sides) {
      return std::clamp<int64_t>(sides[sides.size() / 2], kLeastSide,
                                 is_cropped ? 4096 : kLargestCrop);
    };
    if (!data.image_size) data.set_image_size(crop(widths), crop(heights));
    if (!data.window) {
      data.window = {std::max(std::min(widths.back(), kLargestWindow), data.image_width()),
                     std::max(std::min(heights.back(), kLargestWindow), data.image_height())};
    }
  }
  if (config.augment.crop.value_or("none") != "none") {
    config.refuse_key(
        "augment.crop",
        "does not apply to task: segmentation, whose crops augment.zoom scales; remove it");
  }
  refuse_unless_default(
      config, {"augment.scale", "augment.ratio", "augment.random_interpolation", "data.cache_side"},
      "task: segmentation");
  config.augment.crop = "none";
  resolve_image_task(config, train);
  data.crop_pct.reset();
}

Json describe_windows(const Config& config) {
  const Size window = window_size(config.data);
  Json input = describe_image_input(config);
  input["input_size"] = {config.data.input_channels(), window.height, window.width};
  return input;
}

}  // namespace

TaskFactory segmentation_task() {
  std::vector<std::string> keys = keys_of_any_images({Feature::kMasks});
  keys.insert(keys.end(), {"augment.zoom", "train.class_weights"});
  return {.name = "segmentation",
          .make = make_task<SegmentationTask>,
          .labels = Labels::kMask,
          .default_model = "unet",
          .own_keys = keys,
          .resolve = resolve_segmentation,
          .cached_shape =
              [](const Config& /*config*/, Split /*split*/) {
                return std::optional(CachedShape{.size = {.width = 2048, .height = 2048},
                                                 .fit = CachedShape::Fit::kNone});
              },
          .usual_run = TaskFactory::UsualRun{.global_batch = 8, .steps = 500},
          .describe_input = describe_windows};
}

}  // namespace cairn
