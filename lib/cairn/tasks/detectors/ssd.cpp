// Liu et al., "SSD: Single Shot MultiBox Detector", with torchvision's loss.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/smooth_l1_loss.h>
#include <ATen/ops/stack.h>

#include "cairn/tasks/anchors.h"
#include "cairn/tasks/detectors/detector.h"

namespace cairn {
namespace {

/// The loader matches boxes to anchors, so a batch has the same size however many boxes there are.
class SsdDetector final : public Detector {
 public:
  explicit SsdDetector(const DetectorSetup& setup)
      : scores_(setup.classes + 1),
        empty_negatives_(setup.config.train.empty_negatives.value_or(0)),
        anchors_(
            {.width = static_cast<int>(setup.width), .height = static_cast<int>(setup.height)}) {}

  std::vector<Task::TensorSpec> target_spec() const override {
    return {{.sizes = {anchors_.count()}, .type = at::kLong},
            {.sizes = {anchors_.count(), Anchors::kOffsets}, .type = at::kFloat}};
  }

  void encode(const std::vector<Box>& objects, const Batch& targets, int64_t row) const override {
    anchors_.assign(objects, row_of<int64_t>(targets[kClasses], row),
                    row_of<float>(targets[kOffsets], row));
  }

  std::vector<Detection> objects_in(const Batch& targets, int64_t row) const override {
    const auto* classes = row_of<int64_t>(targets[kClasses], row);
    std::vector<float> probs(static_cast<size_t>(anchors_.count() * scores_));
    for (int64_t i = 0; i < anchors_.count(); ++i) {
      probs[static_cast<size_t>(i * scores_ + classes[i])] = 1;
    }
    return anchors_.detect({row_of<float>(targets[kOffsets], row), offset_count()}, probs,
                           kMaxDetections);
  }

  Outputs run(Model& model, const at::Tensor& input) const override {
    const at::Tensor output = model.forward(input).to(at::kFloat);
    const std::array wanted{input.size(0), anchors_.count(), Anchors::kOffsets + scores_};
    if (output.sizes() != at::IntArrayRef(wanted)) {
      refuse(
          "the model gives ", output.sizes(), ", but a detector must give ",
          at::IntArrayRef(wanted),
          ": for each image and anchor, 4 offsets and a score for the background and each class");
    }
    const at::Tensor offsets = output.slice(2, 0, Anchors::kOffsets);
    return {output.slice(2, Anchors::kOffsets).log_softmax(2), offsets};
  }

  /// The background counts only where it is hardest to tell, at three anchors for each that has an
  /// object. An image without objects weighs as much as one with that much background would.
  at::Tensor loss_terms(const Outputs& outputs, const Batch& targets) const override {
    const at::Tensor has_object = targets[kClasses].gt(0);
    const at::Tensor negatives = has_object.sum(1).mul(3);
    negatives.masked_fill_(negatives.eq(0), empty_negatives_);
    const at::Tensor mistakes = at::nll_loss(outputs[kClasses].flatten(0, 1),
                                             targets[kClasses].flatten(), {}, at::Reduction::None)
                                    .view_as(has_object);
    const at::Tensor hardness = mistakes.detach().masked_fill(has_object, -1);
    const at::Tensor ranks =
        hardness.argsort(/*stable=*/true, 1, /*descending=*/true).argsort(/*stable=*/true, 1);
    const at::Tensor is_hard = ranks.lt(negatives.unsqueeze(1));
    const at::Tensor distances =
        at::smooth_l1_loss(outputs[kOffsets], targets[kOffsets], at::Reduction::None).sum(2);
    const at::Tensor sums = ((mistakes + distances) * has_object + mistakes * is_hard).sum(1);
    return at::stack({sums, negatives.to(at::kFloat).div(3).round()}, 1);
  }
  int64_t term_count() const override { return 2; }
  Loss loss(const at::Tensor& sums) const override {
    return Loss::of_mean(sums[0] / sums[1].clamp_min(1));
  }

  at::Tensor candidates(const Outputs& outputs, Use /*use*/) const override {
    return at::cat({outputs[kOffsets].flatten(1), outputs[kClasses].exp().flatten(1)}, 1);
  }

  std::vector<Detection> detect(std::span<const float> candidates, Use /*use*/) const override {
    return anchors_.detect(candidates.first(offset_count()), candidates.subspan(offset_count()),
                           kMaxDetections);
  }
  int64_t most_detections() const override { return kMaxDetections; }

 private:
  /// The parts of the targets and of the outputs, where classes are the logarithms of
  /// probabilities. Class 0 is the background.
  enum Part : uint8_t { kClasses, kOffsets };
  static constexpr int64_t kMaxDetections = 100;

  size_t offset_count() const { return static_cast<size_t>(anchors_.count() * Anchors::kOffsets); }

  int64_t scores_;
  int64_t empty_negatives_;
  Anchors anchors_;
};

}  // namespace

DetectorFactory ssd_detector() {
  return {.name = "ssd",
          .make = [](const DetectorSetup& setup) { return std::make_unique<SsdDetector>(setup); },
          .feature = Feature::kHardNegatives,
          .resolve =
              [](Config& config, const Dataset* /*train*/) {
                constexpr int64_t kEmptyNegatives = 12;
                if (!config.train.empty_negatives) config.train.empty_negatives = kEmptyNegatives;
              }};
}

}  // namespace cairn
