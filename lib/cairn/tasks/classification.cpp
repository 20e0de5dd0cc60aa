#include <ATen/ops/nll_loss.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "cairn/data/normaliser.h"
#include "cairn/data/transform.h"
#include "cairn/tasks/task.h"

namespace cairn {
namespace {

/// A batch is 8-bit images and their labels.
enum BatchPart : uint8_t { kImages, kLabels };

class LabelledImages final : public SampleSource {
 public:
  LabelledImages(const Dataset& dataset, ImageTransform transform, Split split)
      : dataset_(dataset), transform_(std::move(transform)), split_(split) {}

  Batch allocate(Device& device, int64_t capacity) const override {
    const int64_t side = transform_.size();
    return {device.staging_buffer({capacity, side, side, Image::kChannels}, at::kByte),
            device.staging_buffer({capacity}, at::kLong)};
  }

  void load(const SampleRef& sample, const Batch& batch, int64_t row) const override {
    Image image = dataset_.image(sample.index);
    image = split_ == Split::kTraining
                ? transform_.for_training(std::move(image), Random(sample.random_key))
                : transform_.for_validation(std::move(image));
    std::ranges::copy(image.pixels,
                      batch[kImages].data_ptr<uint8_t>() + row * batch[kImages].stride(0));
    batch[kLabels].data_ptr<int64_t>()[row] = dataset_.label(sample.index);
  }

 private:
  const Dataset& dataset_;
  ImageTransform transform_;
  Split split_;
};

class Classification final : public Task {
 public:
  Classification(const Config& config, at::Device device)
      : transform_(config),
        normalise_(config.data, device),
        smoothing_(config.train.label_smoothing) {}

  std::unique_ptr<SampleSource> source(const Dataset& dataset, Split split) const override {
    return std::make_unique<LabelledImages>(dataset, transform_, split);
  }

  at::Tensor loss(Model& model, const Batch& batch) const override {
    const at::Tensor log_chances = logits(model, batch).log_softmax(1);
    const at::Tensor plain = at::nll_loss(log_chances, batch[kLabels]);
    return smoothing_ == 0 ? plain : plain.mul(1 - smoothing_).sub(log_chances.mean(), smoothing_);
  }

  std::vector<std::string> metric_names() const override { return {"loss", "top1"}; }

  at::Tensor measure(Model& model, const Batch& batch) const override {
    const at::Tensor scores = logits(model, batch);
    const at::Tensor losses =
        at::nll_loss(scores.log_softmax(1), batch[kLabels], {}, at::Reduction::None);
    const at::Tensor hits = scores.argmax(1).eq(batch[kLabels]);
    return at::stack({losses.sum(at::kDouble), hits.sum(at::kDouble).mul(100)});
  }

 private:
  at::Tensor logits(Model& model, const Batch& batch) const {
    return model.forward(normalise_(batch[kImages])).to(at::kFloat);
  }

  ImageTransform transform_;
  Normaliser normalise_;
  double smoothing_;
};

}  // namespace

std::unique_ptr<Task> make_classification(const Config& config, at::Device device) {
  return std::make_unique<Classification>(config, device);
}

}  // namespace cairn
