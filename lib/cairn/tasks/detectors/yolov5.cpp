// YOLOv5's targets, loss and suppression. All tensors have fixed shapes, so that the memory of a
// step does not depend on its images, and a CUDA graph can record it.
#include "cairn/models/yolov5.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include <numbers>

#include "cairn/core/log.h"
#include "cairn/tasks/detectors/anchor_fitting.h"
#include "cairn/tasks/detectors/detector.h"

namespace cairn {
namespace {

/// Boxes whose first dimension is x and y.
struct CentredBoxes {
  at::Tensor centres;
  at::Tensor sizes;
};

/// Zheng et al., "Distance-IoU Loss", equation 10.
at::Tensor complete_iou(const CentredBoxes& found, const CentredBoxes& truth) {
  constexpr double kEps = 1e-7;
  const auto area = [](const at::Tensor& sides) {
    const auto both = sides.unbind();
    return both[0] * both[1];
  };
  const auto angle = [](const at::Tensor& sides) {
    const auto both = sides.unbind();
    return both[0].div(both[1].clamp_min(kEps)).atan();
  };
  const at::Tensor shift = found.centres - truth.centres;
  // The two boxes' spans along an axis overlap by as much as they fall short of their sum.
  const at::Tensor both = found.sizes + truth.sizes;
  const at::Tensor around =
      both.mul(0.5).add(shift.abs()).maximum(found.sizes.maximum(truth.sizes));
  const at::Tensor shared = area((both - around).clamp_min(0));
  const at::Tensor iou = shared / (area(found.sizes) - shared + (area(truth.sizes) + kEps));
  const at::Tensor skew = (angle(truth.sizes) - angle(found.sizes)).square() *
                          (4 / (std::numbers::pi * std::numbers::pi));
  const at::Tensor weight = skew.detach() / (skew.detach() - iou.detach() + (1 + kEps));
  return iou - shift.square().sum(0) / (around.square().sum(0) + kEps) - weight * skew;
}

class YoloDetector final : public Detector {
 public:
  explicit YoloDetector(const DetectorSetup& setup)
      : classes_(setup.classes),
        capacity_(setup.config.data.max_boxes.value_or(1)),
        width_(static_cast<float>(setup.width)),
        height_(static_cast<float>(setup.height)),
        batch_(setup.config.train.global_batch) {
    const std::vector<double>& gains = setup.config.train.loss_gains;
    const double side = static_cast<double>(std::max(setup.width, setup.height)) / 640;
    box_gain_ = gains[0];
    class_gain_ = gains[2] / 80;  // That of a mean over the classes grows with their number.
    constexpr std::array kBalance{4.0, 1.0, 0.4};
    std::vector<int64_t> cells(2 * kLevels);
    std::vector<int64_t> firsts;
    std::vector<float> weights;
    for (size_t level = 0; level < kLevels; ++level) {
      cells[level] = setup.width / yolo::kStrides.at(level);
      cells[kLevels + level] = setup.height / yolo::kStrides.at(level);
      const auto count = static_cast<size_t>(cells[level] * cells[kLevels + level]);
      const double weight =
          gains[1] * side * side * kBalance.at(level) / static_cast<double>(count * yolo::kAnchors);
      for (int64_t anchor = 0; anchor < yolo::kAnchors; ++anchor) {
        firsts.push_back(std::ssize(weights));
        weights.insert(weights.end(), count, static_cast<float>(weight));
      }
    }
    cells_ = at::tensor(cells).to(at::kFloat).view({2, 1, kLevels, 1, 1, 1}).to(setup.device);
    first_slots_ = at::tensor(firsts).view({kLevels, yolo::kAnchors, 1, 1}).to(setup.device);
    slot_weights_ = at::tensor(weights).to(setup.device);
  }

  std::vector<Task::TensorSpec> target_spec() const override {
    return {{.sizes = {kFields, capacity_}, .type = at::kFloat}};
  }

  void encode(const std::vector<Box>& objects, const Batch& targets, int64_t row) const override {
    std::vector<Box> kept = objects;
    if (std::ssize(kept) > capacity_) {
      std::ranges::stable_sort(kept, std::greater(), &Box::area);
      kept.resize(static_cast<size_t>(capacity_));
    }
    auto* column = row_of<float>(targets[0], row);
    std::fill_n(column, kFields * capacity_, 0.0F);
    for (const Box& box : kept) {
      const std::array fields{(box.left + box.right) / 2, (box.top + box.bottom) / 2,
                              box.right - box.left, box.bottom - box.top,
                              static_cast<float>(box.label)};
      for (int64_t field = 0; const float value : fields) column[capacity_ * field++] = value;
      ++column;
    }
  }

  std::vector<Detection> objects_in(const Batch& targets, int64_t row) const override {
    const at::Tensor boxes = targets[0][row].t().contiguous();
    std::vector<Detection> objects;
    for (int64_t i = 0; i < capacity_; ++i) {
      const Box box = box_at(row_of<float>(boxes, i), 1, 1);
      if (box.area() > 0) objects.push_back({.box = box, .score = 1});
    }
    return objects;
  }

  void fit_model(Model& model, const std::function<std::vector<Box>()>& objects) const override {
    const auto buffer = std::ranges::find_if(
        model.buffers(), [](const NamedTensor& named) { return named.name.ends_with("anchors"); });
    if (buffer == model.buffers().end()) return;
    std::vector<BoxSize> sizes;
    for (const Box& box : objects()) {
      const BoxSize size{(box.right - box.left) * width_, (box.bottom - box.top) * height_};
      if (std::min(size[0], size[1]) > 0 && std::max(size[0], size[1]) >= 2) sizes.push_back(size);
    }
    const at::Tensor strides = at::tensor(yolo::kStrides).view({kLevels, 1, 1});
    const at::Tensor pixels = buffer->tensor.cpu().mul(strides).to(at::kDouble).contiguous();
    std::vector<BoxSize> anchors(static_cast<size_t>(pixels.numel() / 2));
    std::ranges::copy(bytes_of(pixels), reinterpret_cast<char*>(anchors.data()));
    constexpr double kEnough = 0.98;
    const double before = share_matched(sizes, anchors);
    if (before >= kEnough) return;
    anchors = fit_anchors(sizes, anchors.size());
    const double after = share_matched(sizes, anchors);
    if (after <= before) return;
    const at::Tensor fitted = at::from_blob(anchors.data(), pixels.sizes(), at::kDouble);
    copy_from_host(fitted.div(strides).to(at::kFloat), buffer->tensor);
    log::info("anchors: fitted to the boxes, of which ", fixed(100 * after, 1),
              "% now match one in place of ", fixed(100 * before, 1), "%");
  }

  Outputs run(Model& model, const at::Tensor& input) const override {
    Outputs outputs = model.run(Function::kForward, {input});
    if (outputs.size() <= yolo::kAnchorSizes) {
      refuse("a model for the detector yolov5 must give its rows, its logits and its anchors");
    }
    return outputs;
  }

  /// They are each level's sum over its matches, each level's number of matches, the objectness,
  /// and 1.
  at::Tensor loss_terms(const Outputs& outputs, const Batch& targets) const override {
    const at::Tensor logits = outputs[yolo::kLogits].to(at::kFloat);
    const at::Tensor anchors = outputs[yolo::kAnchorSizes].permute({2, 0, 1}).reshape(
        {2, 1, kLevels, yolo::kAnchors, 1, 1});
    const Matches matches = match(targets[0], anchors);
    const at::IntArrayRef shape = matches.counts.sizes();
    const auto rows =
        logits.flatten(0, 1).index_select(0, matches.slots).split_with_sizes({4, 1, classes_}, 1);

    const auto shares = rows[0].t().contiguous().sigmoid().mul(2).unflatten(1, shape).chunk(2);
    const at::Tensor iou = complete_iou(
        {.centres = shares[0] - 0.5, .sizes = shares[1].square() * anchors}, matches.truth);
    at::Tensor errors = (1 - iou) * box_gain_;
    if (classes_ > 1) {
      const at::Tensor scores = rows[2].t().contiguous().unflatten(1, shape);
      const at::Tensor labels = targets[0].select(1, kLabel).view({-1, 1, 1, 1, capacity_});
      const at::Tensor is_own =
          at::arange(classes_, labels.options()).view({-1, 1, 1, 1, 1, 1}).eq(labels);
      errors = errors.add((at::softplus(scores) - scores * is_own).sum(0), class_gain_);
    }

    const at::Tensor objectness = logits.select(2, yolo::kObjectness).contiguous();
    const at::Tensor wanted = at::zeros_like(objectness);
    wanted.view(-1).scatter_reduce_(0, matches.slots,
                                    (iou.detach() * matches.counts.gt(0)).flatten(), "amax");
    const at::Tensor doubts =
        (at::binary_cross_entropy_with_logits(objectness, wanted, {}, {}, at::Reduction::None) *
         slot_weights_)
            .sum(1, /*keepdim=*/true);
    return at::cat({(errors * matches.counts).flatten(2).sum(2), matches.counts.flatten(2).sum(2),
                    doubts, at::ones_like(doubts)},
                   1);
  }
  int64_t term_count() const override { return 2 * kLevels + 2; }

  /// YOLOv5 sums over a step's images, and its rates and its clipping are meant for that.
  Loss loss(const at::Tensor& sums) const override {
    const auto parts = sums.split_with_sizes({kLevels, kLevels, 1, 1});
    const at::Tensor matched = (parts[0] / parts[1].clamp_min(1)).sum();
    const at::Tensor objectness = (parts[2] / parts[3]).sum();
    Loss total = Loss::of_mean((matched + objectness) * batch_);
    total.terms = {matched.detach() * batch_, objectness.detach() * batch_};
    return total;
  }
  std::vector<std::string> logged_terms() const override {
    return {"box_and_class_loss", "objectness_loss"};
  }

  /// Each is a box in pixels, its class and its score.
  at::Tensor candidates(const Outputs& outputs, Use use) const override {
    constexpr int64_t kMaxCandidates = 30'000;
    const auto parts = outputs[yolo::kRows].split_with_sizes({4, 1, classes_}, 2);
    at::Tensor scores = parts[1] * parts[2];
    at::Tensor best_labels;
    if (use == Use::kShowing) std::tie(scores, best_labels) = scores.max(2);
    scores = scores.flatten(1);
    const auto [best, places] = scores.topk(std::min(scores.size(1), kMaxCandidates), 1,
                                            /*largest=*/true, /*sorted=*/false);
    const at::Tensor slots = use == Use::kShowing ? places : places.floor_divide(classes_);
    const at::Tensor labels =
        use == Use::kShowing ? best_labels.gather(1, places) : places.remainder(classes_);
    return at::cat({parts[0].gather(1, slots.unsqueeze(2).expand({-1, -1, 4})),
                    labels.to(at::kFloat).unsqueeze(2), best.unsqueeze(2)},
                   2)
        .flatten(1);
  }

  std::vector<Detection> detect(std::span<const float> candidates, Use use) const override {
    constexpr float kMinScore = 0.001F;
    std::vector<Detection> waiting;
    for (size_t at = 0; at < candidates.size(); at += kFields + 1) {
      const float score = candidates[at + kFields];
      if (score > kMinScore) {
        waiting.push_back({.box = box_at(&candidates[at], width_, height_), .score = score});
      }
    }
    std::erase_if(waiting, [](const Detection& one) { return std::isnan(one.box.area()); });
    return use == Use::kScoring ? suppress(std::move(waiting), 0.6F, most_detections())
                                : suppress(std::move(waiting), 0.45F, 1000);
  }
  int64_t most_detections() const override { return 300; }

 private:
  static constexpr int64_t kLevels = yolo::kStrides.size();
  /// A box is its centre, its size and its label.
  static constexpr int64_t kLabel = 4;
  static constexpr int64_t kFields = 5;

  /// Every way in which a box may match, as images x levels x anchors x cells x boxes. The cells
  /// are the box's own, its nearer neighbour across, and its nearer neighbour up or down.
  struct Matches {
    at::Tensor counts;   ///< How often each does, which is mostly 0.
    at::Tensor slots;    ///< Its row among the logits of the whole batch, flattened.
    CentredBoxes truth;  ///< In cells, from the corner of that slot's cell.
  };

  Matches match(const at::Tensor& boxes, const at::Tensor& anchors) const {
    const at::Tensor fields = boxes.transpose(0, 1).reshape({kFields, -1, 1, 1, 1, capacity_});
    const at::Tensor centres = fields.slice(0, 0, 2) * cells_;
    const at::Tensor sizes = fields.slice(0, 2, 4) * cells_;
    const at::Tensor fits = (sizes / anchors).maximum(anchors / sizes).amax(0).lt(kMaxAnchorRatio);

    const auto is_near_start = [](const at::Tensor& place) {
      return place.frac().lt(0.5) & place.gt(1);
    };
    const at::Tensor before = is_near_start(centres);
    const at::Tensor after = is_near_start(cells_ - centres);
    // Both hold only on a cell's edge, where the cell after is the box's own once more.
    const at::Tensor own_count = (before & after).sum(0, /*keepdim=*/false, at::kFloat) + 1;
    const at::Tensor beside = (before | after).to(at::kFloat);
    const at::Tensor counts = at::cat({own_count, beside[0], beside[1]}, 3) * fits;

    const auto cell_of = [this](const at::Tensor& place) {
      return place.floor().minimum(cells_ - 1);
    };
    const at::Tensor own = cell_of(centres);
    const at::Tensor other = cell_of(centres + 0.5 - before.to(at::kFloat));
    const at::Tensor corners =
        at::stack({at::cat({own[0], other[0], own[0]}, 3), at::cat({own[1], own[1], other[1]}, 3)});
    const int64_t per_image = slot_weights_.numel();
    const at::Tensor starts =
        at::arange(boxes.size(0), first_slots_.options()).mul(per_image).view({-1, 1, 1, 1, 1});
    const at::Tensor slots =
        ((corners[1] * cells_[0] + corners[0]).to(at::kLong) + starts + first_slots_).flatten();
    // What does not match is spread over all slots, since a GPU adds to any one slot in turn.
    const at::Tensor spread =
        at::arange(slots.numel(), slots.options()).remainder(boxes.size(0) * per_image);
    return {.counts = counts,
            .slots = slots.where(counts.flatten().gt(0), spread),
            .truth = {.centres = centres - corners, .sizes = sizes}};
  }

  static Box box_at(const float* fields, float width, float height) {
    return {.left = (fields[0] - fields[2] / 2) / width,
            .top = (fields[1] - fields[3] / 2) / height,
            .right = (fields[0] + fields[2] / 2) / width,
            .bottom = (fields[1] + fields[3] / 2) / height,
            .label = static_cast<int32_t>(fields[kLabel])};
  }

  /// Non-maximum suppression. The result does not depend on the order of the candidates.
  static std::vector<Detection> suppress(std::vector<Detection> waiting, float max_iou,
                                         int64_t most) {
    const auto rank = [](const Detection& one) {
      return std::tie(one.score, one.box.label, one.box.left, one.box.top, one.box.right,
                      one.box.bottom);
    };
    std::ranges::make_heap(waiting, {}, rank);
    std::vector<Detection> kept;
    for (; !waiting.empty() && std::ssize(kept) < most; waiting.pop_back()) {
      std::ranges::pop_heap(waiting, {}, rank);
      if (!waiting.back().is_hidden_by(kept, max_iou)) kept.push_back(waiting.back());
    }
    return kept;
  }

  int64_t classes_;
  int64_t capacity_;
  float width_;
  float height_;
  int64_t batch_;
  double box_gain_;
  double class_gain_;
  at::Tensor cells_;         ///< Each level's number of columns, and then of rows.
  at::Tensor first_slots_;   ///< For each level and anchor.
  at::Tensor slot_weights_;  ///< Of the objectness.
};

void resolve_yolo_settings(Config& config, const Dataset* train) {
  DataConfig& data = config.data;
  for (const int64_t side : {data.image_width(), data.image_height()}) {
    if (side % yolo::kStrides.back() == 0) continue;
    config.refuse_key("data.image_size", data.more_image_size.empty() ? "is " : "has ", side,
                      ", but YOLOv5 needs a multiple of 32");
  }
  const auto fix = [&config](const char* key, std::vector<double>& values, double level) {
    if (config.is_set(key) && values != std::vector(3, level)) {
      config.refuse_key(key, "does not apply to YOLOv5, whose input is from 0 to 1; remove it");
    }
    values.assign(3, level);
  };
  fix("data.mean", data.mean, 0);
  fix("data.std", data.std, 1);
  if (train == nullptr) return;
  int64_t most = 1;
  for (int64_t index = 0; index < train->size(); ++index) {
    most = std::max(most, std::ssize(train->boxes(index)));
  }
  if (config.augment.mosaic > 0) most *= 4;
  if (!data.max_boxes) data.max_boxes = most;
  if (data.max_boxes < most) {
    log::warn("data.max_boxes is ", data.max_boxes.value(), ", but a sample may have ", most,
              " boxes; the smallest of the others then count as background");
  }
}

}  // namespace

DetectorFactory yolov5_detector() {
  return {.name = "yolov5",
          .make = [](const DetectorSetup& setup) { return std::make_unique<YoloDetector>(setup); },
          .letterboxes = true,
          .feature = Feature::kGridLoss,
          .resolve = resolve_yolo_settings};
}

}  // namespace cairn
