#include "cairn/data/transforms/detection.h"

#include <climits>
#include <utility>

#include "cairn/data/transforms/classification.h"
#include "cairn/image/colour.h"
#include "cairn/image/geometry.h"

namespace cairn {
namespace {

std::vector<Box> boxes_to_learn(const Dataset& dataset, int64_t index) {
  std::vector<Box> boxes;
  for (const Box& box : dataset.boxes(index)) {
    if (!box.is_ignored && box.clipped().area() > 0) boxes.push_back(box.clipped());
  }
  return boxes;
}

std::vector<Box> boxes_within(const Rectangle& crop, int width, int height,
                              const std::vector<Box>& boxes) {
  const auto moved = [](float share, int length, int start, int kept) {
    return (share * static_cast<float>(length) - static_cast<float>(start)) /
           static_cast<float>(kept);
  };
  const auto is_centred = [](float low, float high) { return low + high > 0 && low + high < 2; };
  std::vector<Box> kept;
  for (Box box : boxes) {
    box.left = moved(box.left, width, crop.left, crop.width);
    box.right = moved(box.right, width, crop.left, crop.width);
    box.top = moved(box.top, height, crop.top, crop.height);
    box.bottom = moved(box.bottom, height, crop.top, crop.height);
    if (is_centred(box.left, box.right) && is_centred(box.top, box.bottom)) {
      kept.push_back(box.clipped());
    }
  }
  return kept;
}

void mirror_boxes(std::vector<Box>& boxes, float Box::* low, float Box::* high) {
  for (Box& box : boxes) box.*low = 1 - std::exchange(box.*high, 1 - box.*low);
}

void flip_upside_down(BoxedImage& sample) {
  flip_upside_down(sample.image);
  mirror_boxes(sample.boxes, &Box::top, &Box::bottom);
}

void flip_left_to_right(BoxedImage& sample) {
  flip_left_to_right(sample.image);
  mirror_boxes(sample.boxes, &Box::left, &Box::right);
}

/// A letterboxed image is never cropped, so its shorter side need not be longer than the input's.
int least_side_in_training(const DataConfig& data) {
  const bool is_whole = data.letterbox == true && data.reduced_decoding == true;
  return is_whole ? input_size(data).longer() : least_decoded_side(data);
}

}  // namespace

BoxTransform::BoxTransform(const Config& config)
    : size_(input_size(config.data)),
      letterboxes_(config.data.letterbox.value_or(false)),
      least_decoded_side_(least_side_in_training(config.data)),
      mosaic_epochs_(config.augment.mosaic_off_epochs > 0
                         ? config.total_epochs() - config.augment.mosaic_off_epochs
                         : INT64_MAX),
      filter_(filter_of(config.data)),
      augment_(config.augment) {}

BoxedImage BoxTransform::for_validation(const Image& image) const {
  const Size size = letterboxes_ ? fit_within(image.size(), size_) : size_;
  return letterbox(
      {.image = stretch(image, image.whole(), size.width, size.height, filter_), .boxes = {}},
      size_);
}

BoxedImage BoxTransform::for_validation(const Dataset& dataset, int64_t index) const {
  if (letterboxes_) return letterbox(fitted(dataset, index, INT_MAX), size_);
  return {.image = for_validation(dataset.image(index)).image,
          .boxes = boxes_to_learn(dataset, index)};
}

BoxedImage BoxTransform::fitted(const Dataset& dataset, int64_t index,
                                int least_decoded_side) const {
  Size size;
  const auto whole = [&](int width, int height) {
    size = fit_within({.width = width, .height = height}, size_);
    return Rectangle{.width = width, .height = height};
  };
  auto [image, part] = dataset.excerpt(index, {.choose = whole, .least_side = least_decoded_side});
  if (image.width != size.width || image.height != size.height || part.width != size.width ||
      part.height != size.height) {
    image = stretch(image, part, size.width, size.height, filter_);
  }
  return {.image = std::move(image), .boxes = boxes_to_learn(dataset, index)};
}

Rectangle BoxTransform::choose_crop(int width, int height, std::vector<Box>& boxes,
                                    Random& random) const {
  constexpr int kTries = 10;
  constexpr double kWholeShare = 0.25;  // So that training also sees what validation does.
  const bool crops = augment_.crop == "random_resized" && !random.chance(kWholeShare);
  // The ratio is to the image's own, which validation keeps.
  AugmentConfig limits = augment_;
  for (double& ratio : limits.ratio) ratio *= static_cast<double>(width) / height;
  for (int attempt = 0; crops && attempt < kTries; ++attempt) {
    const Rectangle crop = draw_crop(width, height, limits, random);
    std::vector<Box> kept = boxes_within(crop, width, height, boxes);
    if (kept.empty() && !boxes.empty()) continue;
    boxes = std::move(kept);
    return crop;
  }
  return {.width = width, .height = height};
}

BoxedImage BoxTransform::cropped(const Dataset& dataset, int64_t index, Random& random) const {
  std::vector<Box> boxes = boxes_to_learn(dataset, index);
  const auto choose = [&](int width, int height) {
    return choose_crop(width, height, boxes, random);
  };
  const auto [source, crop] =
      dataset.excerpt(index, {.choose = choose, .least_side = least_decoded_side_});
  const Filter filter = augment_.random_interpolation ? random_filter(random) : filter_;
  const bool mirrored = random.chance(augment_.flip.value());
  if (mirrored) mirror_boxes(boxes, &Box::left, &Box::right);
  return {.image = stretch(source, crop, size_.width, size_.height, filter, mirrored),
          .boxes = std::move(boxes)};
}

BoxedImage BoxTransform::mosaic(const Dataset& dataset, int64_t index, Random& random,
                                BadImages& bad_images) const {
  const int own_corner = random.below(4);
  const uint64_t key = random.bits();
  const auto load = [&](int corner) {
    const uint64_t bits = random_bits(key, static_cast<uint64_t>(corner));
    const auto other = static_cast<int64_t>(bits % static_cast<uint64_t>(dataset.size()));
    BoxedImage sample;
    bad_images.load_or_replace(
        {.index = corner == own_corner ? index : other, .random_key = bits}, dataset.size(),
        [&](int64_t chosen) { sample = fitted(dataset, chosen, least_decoded_side_); });
    return sample;
  };
  return make_mosaic(load, size_, augment_, random);
}

BoxedImage BoxTransform::for_training(const Dataset& dataset, int64_t index, Random random,
                                      int64_t epoch, BadImages& bad_images) const {
  BoxedImage sample;
  if (!letterboxes_) {
    sample = cropped(dataset, index, random);
  } else if (epoch < mosaic_epochs_ && random.chance(augment_.mosaic)) {
    sample = mosaic(dataset, index, random, bad_images);
  } else {
    sample = warp_letterboxed(fitted(dataset, index, least_decoded_side_), size_, augment_, random);
  }
  if (letterboxes_ && random.chance(augment_.flip.value())) flip_left_to_right(sample);
  if (augment_.color_jitter > 0) jitter_colours(sample.image, augment_.color_jitter, random);
  if (std::ranges::max(augment_.hsv) > 0) {
    std::array<float, 3> factors{};
    std::ranges::transform(augment_.hsv, factors.begin(), [&random](double most) {
      return static_cast<float>(random.uniform(1 - most, 1 + most));
    });
    scale_hsv(sample.image, factors);
  }
  if (random.chance(augment_.vflip)) flip_upside_down(sample);
  return sample;
}

std::optional<CachedShape> BoxTransform::cached_shape(const Config& config, Split split) {
  const Size size = input_size(config.data);
  const bool trains = split == Split::kTraining;
  if (config.data.letterbox == true) {
    return CachedShape{.size = size,
                       .fit = CachedShape::Fit::kWithin,
                       .least_side = trains ? least_side_in_training(config.data) : INT_MAX};
  }
  return trains ? shape_for_crops(config.data)
                : CachedShape{.size = size, .fit = CachedShape::Fit::kStretch};
}

void resolve_box_settings(Config& config) {
  AugmentConfig& augment = config.augment;
  if (!augment.flip) augment.flip = 0.5;
  if (config.data.letterbox.value()) {
    if (augment.crop.value_or("none") != "none") {
      config.refuse_key("augment.crop", "must be none with data.letterbox");
    }
    augment.crop = "none";
    return;
  }
  if (config.data.cache && !config.data.cache_side) {
    config.data.cache_side = input_size(config.data).longer() * 3 / 2;
  }
  if (!augment.crop) augment.crop = "random_resized";
  if (augment.crop == "padded") {
    config.refuse_key("augment.crop", "must be random_resized or none for detection");
  }
}

}  // namespace cairn
