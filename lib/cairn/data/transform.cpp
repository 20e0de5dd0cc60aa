#include "cairn/data/transform.h"

#include <algorithm>
#include <cmath>

namespace cairn {
namespace {

/// The same as padding with black and cropping to the first size.
Image shifted(const Image& image, int right, int down) {
  Image moved(image.width, image.height);
  const ptrdiff_t kept = ptrdiff_t{image.width - std::abs(right)} * Image::kChannels;
  if (kept <= 0) return moved;
  const ptrdiff_t from = ptrdiff_t{std::max(-right, 0)} * Image::kChannels;
  const ptrdiff_t to = ptrdiff_t{std::max(right, 0)} * Image::kChannels;
  for (int y = std::max(down, 0); y < std::min(image.height, image.height + down); ++y) {
    std::copy_n(image.row(y - down) + from, kept, moved.row(y) + to);
  }
  return moved;
}

void mirror(Image& image) {
  for (int y = 0; y < image.height; ++y) {
    uint8_t* left = image.row(y);
    uint8_t* right = left + image.row_bytes() - Image::kChannels;
    for (; left < right; left += Image::kChannels, right -= Image::kChannels) {
      std::swap_ranges(left, left + Image::kChannels, right);
    }
  }
}

int nearest_int(double value) {
  return static_cast<int>(std::nearbyint(value));  // Halves go to even, as in torchvision.
}

}  // namespace

void resolve_image_settings(Config& config, int64_t default_size) {
  constexpr int64_t kLargestSmallImage = 64;
  const int64_t size = config.data.image_size.value_or(std::clamp<int64_t>(default_size, 8, 4096));
  const bool is_small = size <= kLargestSmallImage;
  config.data.image_size = size;
  if (!config.data.crop_pct) config.data.crop_pct = is_small ? 1.0 : 0.875;
  if (!config.augment.crop) config.augment.crop = is_small ? "padded" : "random_resized";
  if (config.augment.crop == "padded" && config.augment.padding >= size) {
    config.refuse_key("augment.padding", "is ", config.augment.padding, ", which can shift a ",
                      size, "-pixel image out of sight; lower it");
  }
}

Rectangle draw_crop(int width, int height, const AugmentConfig& augment, Random& random) {
  constexpr int kTries = 10;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const double area = random.uniform(augment.scale[0], augment.scale[1]) * width * height;
    const double ratio =
        std::exp(random.uniform(std::log(augment.ratio[0]), std::log(augment.ratio[1])));
    const int wide = nearest_int(std::sqrt(area * ratio));
    const int high = nearest_int(std::sqrt(area / ratio));
    if (wide < 1 || wide > width || high < 1 || high > height) continue;
    return {.left = random.below(width - wide + 1),
            .top = random.below(height - high + 1),
            .width = wide,
            .height = high};
  }
  // The largest central crop of an allowed shape.
  const auto fit = [](double length, int most) {
    return std::max(nearest_int(std::min<double>(length, most)), 1);
  };
  const int wide = fit(height * augment.ratio[1], width);
  const int high = fit(width / augment.ratio[0], height);
  return {.left = (width - wide) / 2, .top = (height - high) / 2, .width = wide, .height = high};
}

ImageTransform::ImageTransform(const Config& config)
    : size_(static_cast<int>(config.data.image_size.value())),
      crop_pct_(config.data.crop_pct.value()),
      filter_(config.data.interpolation == "bicubic" ? Filter::kBicubic : Filter::kBilinear),
      augment_(config.augment) {}

Image ImageTransform::for_validation(Image image) const {
  const auto short_side = static_cast<int64_t>(std::floor(size_ / crop_pct_));
  if (image.width == size_ && image.height == size_ && short_side == size_) return image;
  const auto axis = [&](int length) -> ResizeAxis {
    const int64_t scaled = short_side * length / std::min(image.width, image.height);
    return {.source_length = length,
            .scaled_length = scaled,
            .kept_start = std::llrint(static_cast<double>(scaled - size_) / 2),
            .kept_length = size_};
  };
  return resize(image, axis(image.width), axis(image.height), filter_);
}

Image ImageTransform::for_training(Image image, Random random) const {
  if (augment_.crop == "random_resized") {
    const Rectangle crop = draw_crop(image.width, image.height, augment_, random);
    const auto axis = [this](int start, int length) -> ResizeAxis {
      return {.source_start = start,
              .source_length = length,
              .scaled_length = size_,
              .kept_length = size_};
    };
    image = resize(image, axis(crop.left, crop.width), axis(crop.top, crop.height), filter_);
  } else {
    image = for_validation(std::move(image));
  }
  if (augment_.crop == "padded") {
    const int most = static_cast<int>(augment_.padding);
    const int right = random.below(2 * most + 1) - most;
    const int down = random.below(2 * most + 1) - most;
    image = shifted(image, right, down);
  }
  if (random.uniform() < augment_.flip) mirror(image);
  return image;
}

}  // namespace cairn
