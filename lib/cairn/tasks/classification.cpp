#include <ATen/ops/from_blob.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "cairn/data/mixing.h"
#include "cairn/data/normaliser.h"
#include "cairn/data/transform.h"
#include "cairn/tasks/task.h"

namespace cairn {
namespace {

/// A batch is 8-bit images and their labels.
enum BatchPart : uint8_t { kImages, kLabels };

/// The label of a validation image that was skipped. `nll_loss` ignores it.
constexpr int64_t kNoLabel = -100;

class LabelledImages final : public SampleSource {
 public:
  LabelledImages(const Dataset& dataset, ImageTransform transform, Split split, BadImages& bad)
      : dataset_(dataset), transform_(std::move(transform)), split_(split), bad_(bad) {}

  Batch allocate(Device& device, int64_t capacity) const override {
    const int64_t side = transform_.size();
    return {device.staging_buffer({capacity, side, side, Image::kChannels}, at::kByte),
            device.staging_buffer({capacity}, at::kLong)};
  }

  void load(const SampleRef& sample, const Batch& batch, int64_t row) const override {
    uint8_t* pixels = batch[kImages].data_ptr<uint8_t>() + row * batch[kImages].stride(0);
    int64_t& label = batch[kLabels].data_ptr<int64_t>()[row];
    const auto load_one = [&](int64_t index) {
      const Image image = split_ == Split::kTraining
                              ? transform_.for_training(dataset_, index, Random(sample.random_key))
                              : transform_.for_validation(dataset_.image(index));
      std::ranges::copy(image.pixels, pixels);
      label = dataset_.label(index);
    };
    if (split_ == Split::kTraining) {
      bad_.load_or_replace(sample, dataset_.size(), load_one);
    } else if (!bad_.attempt([&] { load_one(sample.index); })) {
      std::fill_n(pixels, batch[kImages].stride(0), 0);
      label = kNoLabel;
    }
  }

 private:
  const Dataset& dataset_;
  ImageTransform transform_;
  Split split_;
  BadImages& bad_;
};

class Classification final : public Task {
 public:
  Classification(const Config& config, ClassList classes, at::Device device)
      : Task(config),
        classes_(std::move(classes)),
        device_(device),
        transform_(config),
        normalise_(config.data, device),
        augment_(config.augment),
        smoothing_(config.train.label_smoothing) {}

  std::unique_ptr<SampleSource> source(const Dataset& dataset, Split split) const override {
    return std::make_unique<LabelledImages>(dataset, transform_, split, bad_images());
  }

  at::Tensor loss(Model& model, const Batch& batch, uint64_t random_key) const override {
    auto [images, own_share] = mix_images(batch[kImages], augment_, random_key);
    const at::Tensor log_chances = logits(model, std::move(images)).log_softmax(1);
    at::Tensor plain = at::nll_loss(log_chances, batch[kLabels]);
    if (own_share < 1) {
      plain = plain.mul(own_share).add(at::nll_loss(log_chances, batch[kLabels].flip(0)),
                                       1 - own_share);
    }
    return smoothing_ == 0 ? plain : plain.mul(1 - smoothing_).sub(log_chances.mean(), smoothing_);
  }

  std::vector<std::string> metric_names() const override { return {"loss", "top1"}; }

  at::Tensor measure(Model& model, const Batch& batch) const override {
    const at::Tensor scores = logits(model, batch[kImages]);
    const at::Tensor losses =
        at::nll_loss(scores.log_softmax(1), batch[kLabels], {}, at::Reduction::None, kNoLabel);
    const at::Tensor hits = scores.argmax(1).eq(batch[kLabels]);
    return at::stack({batch[kLabels].ne(kNoLabel).sum(at::kDouble), losses.sum(at::kDouble),
                      hits.sum(at::kDouble).mul(100)});
  }

  Json predict(Model& model, Image image, int64_t top) const override {
    image = transform_.for_validation(std::move(image));
    const at::Tensor input = at::from_blob(
        image.pixels.data(), {1, image.height, image.width, Image::kChannels}, at::kByte);
    const at::Tensor scores = logits(model, input.to(device_))[0].cpu();
    const at::Tensor chances = scores.softmax(0);
    const at::Tensor order = scores.argsort(/*stable=*/true, 0, /*descending=*/true);
    Json answers = Json::array();
    for (int64_t place = 0; place < std::min(top, order.numel()); ++place) {
      const auto index = order[place].item<int64_t>();
      answers.push_back(
          {{"class",
            index < std::ssize(classes_) ? classes_[static_cast<size_t>(index)] : cat(index)},
           {"index", index},
           {"probability", chances[index].item<double>()},
           {"logit", scores[index].item<double>()}});
    }
    return {{"top", answers}};
  }

  std::vector<Image> preview(const Batch& batch, uint64_t random_key) const override {
    return images_of(mix_images(batch[kImages], augment_, random_key).images);
  }

 private:
  /// Lets go of the images before the model runs, so that mixed ones add nothing to its peak.
  at::Tensor logits(Model& model, at::Tensor images) const {
    const int64_t count = images.size(0);
    images = normalise_(images);
    const at::Tensor scores = model.forward(images);
    if (scores.dim() != 2 || scores.size(0) != count || scores.size(1) < std::ssize(classes_)) {
      refuse("the model gives ", scores.sizes(), " for ", counted(count, "image"),
             ", but it must give each a score for each of the ", classes_.size(), " classes");
    }
    return scores.to(at::kFloat);
  }

  ClassList classes_;
  at::Device device_;
  ImageTransform transform_;
  Normaliser normalise_;
  AugmentConfig augment_;
  double smoothing_;
};

}  // namespace

std::unique_ptr<Task> make_classification(const Config& config, const ClassList& classes,
                                          at::Device device) {
  return std::make_unique<Classification>(config, classes, device);
}

}  // namespace cairn
