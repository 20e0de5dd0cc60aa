#include "cairn/data/transforms/classification.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numbers>

#include "cairn/data/transforms/rand_augment.h"
#include "cairn/image/colour.h"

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

void turn_upside_down(Image& image) {
  for (int top = 0, bottom = image.height - 1; top < bottom; ++top, --bottom) {
    std::swap_ranges(image.row(top), image.row(top) + image.row_bytes(), image.row(bottom));
  }
}

int nearest_int(double value) {
  return static_cast<int>(std::nearbyint(value));  // Halves go to even, as in torchvision.
}

}  // namespace

void resolve_image_settings(Config& config, int64_t default_size) {
  constexpr int64_t kMaxSmallImageSide = 64;
  const int64_t size = config.data.image_size.value_or(std::clamp<int64_t>(default_size, 8, 4096));
  const bool is_small = size <= kMaxSmallImageSide;
  config.data.image_size = size;
  if (!config.data.crop_pct) config.data.crop_pct = is_small ? 1.0 : 0.875;
  if (!config.augment.flip) config.augment.flip = 0.5;
  if (AugmentConfig& augment = config.augment; !augment.crop) {
    const AugmentConfig unset = Config().augment;
    const bool wants_resizing = augment.scale != unset.scale || augment.ratio != unset.ratio;
    const bool wants_padding = augment.padding != unset.padding;
    const bool pads = wants_resizing == wants_padding ? is_small : wants_padding;
    augment.crop = pads ? "padded" : "random_resized";
  }
  if (config.data.cache && !config.data.cache_side && config.augment.crop == "random_resized") {
    config.data.cache_side = size * 8 / 7;
  }
  if (config.augment.crop == "padded" && config.augment.padding >= size) {
    config.refuse_key("augment.padding", "is ", config.augment.padding, ", which can shift a ",
                      size, "-pixel image out of sight; lower it");
  }
}

Filter filter_of(const DataConfig& data) {
  return data.interpolation == "bicubic" ? Filter::kBicubic : Filter::kBilinear;
}

int64_t validation_side(const DataConfig& data) {
  return static_cast<int64_t>(
      std::floor(static_cast<double>(data.image_size.value()) / data.crop_pct.value()));
}

int least_decoded_side(const DataConfig& data) {
  // Half as large again leaves the last word on sharpness to the filter.
  return data.reduced_decoding == true ? static_cast<int>(data.image_size.value() * 3 / 2)
                                       : INT_MAX;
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
      least_decoded_side_(least_decoded_side(config.data)),
      short_side_(validation_side(config.data)),
      filter_(filter_of(config.data)),
      augment_(config.augment) {
  for (size_t c = 0; c < Image::kChannels; ++c) {
    const double mean = 255 * config.data.mean[c];
    const double deviation = 255 * config.data.std[c];
    mean_.at(c) = static_cast<uint8_t>(nearest_int(mean));
    const auto share_up_to = [&](int level) {
      return std::erfc((mean - level - 0.5) / deviation / std::numbers::sqrt2) / 2;
    };
    int level = 0;
    double quantile = 0.5 / 256;
    for (uint8_t& entry : noise_.at(c)) {
      while (level < 255 && share_up_to(level) < quantile) ++level;
      entry = static_cast<uint8_t>(level);
      quantile += 1.0 / 256;
    }
  }
}

/// Zhong et al., "Random Erasing": from 2% to a third of the area, with sides at most 10 to 3.
void ImageTransform::erase(Image& image, Random& random) const {
  constexpr int kTries = 10;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const double area = random.uniform(0.02, 1.0 / 3) * image.width * image.height;
    const double ratio = std::exp(random.uniform(std::log(0.3), -std::log(0.3)));
    const int high = nearest_int(std::sqrt(area * ratio));
    const int wide = nearest_int(std::sqrt(area / ratio));
    if (high >= image.height || wide >= image.width) continue;
    const int top = random.below(image.height - high + 1);
    const ptrdiff_t left = random.below(image.width - wide + 1);
    for (int y = top; y < top + high; ++y) {
      ptrdiff_t next = left * Image::kChannels;
      for (int x = 0; x < wide; ++x) {
        uint64_t bits = random.bits();
        for (const auto& levels : noise_) {
          image.row(y)[next++] = levels[bits & 0xffU];
          bits >>= 8U;
        }
      }
    }
    return;
  }
}

Image ImageTransform::for_validation(Image image) const {
  if (image.width == size_ && image.height == size_ && short_side_ == size_) return image;
  const auto axis = [&](int length) -> ResizeAxis {
    const int64_t scaled = short_side_ * length / std::min(image.width, image.height);
    return {.source_length = length,
            .scaled_length = scaled,
            .kept_start = std::llrint(static_cast<double>(scaled - size_) / 2),
            .kept_length = size_};
  };
  return resize(image, axis(image.width), axis(image.height), filter_);
}

Image ImageTransform::random_resized_crop(const Dataset& dataset, int64_t index,
                                          Random& random) const {
  const auto choose = [&](int width, int height) {
    return draw_crop(width, height, augment_, random);
  };
  const auto [source, crop] =
      dataset.excerpt(index, {.choose = choose, .least_side = least_decoded_side_});
  const Filter filter = augment_.random_interpolation ? random_filter(random) : filter_;
  return stretch(source, crop, size_, size_, filter, random.chance(augment_.flip.value()));
}

Image ImageTransform::central_crop(const Dataset& dataset, int64_t index, Random& random) const {
  Image image = for_validation(dataset.image(index));
  if (augment_.crop == "padded") {
    const int most = static_cast<int>(augment_.padding);
    const int right = random.below(2 * most + 1) - most;
    const int down = random.below(2 * most + 1) - most;
    image = shifted(image, right, down);
  }
  if (random.chance(augment_.flip.value())) mirror(image);
  return image;
}

Image ImageTransform::for_training(const Dataset& dataset, int64_t index, Random random) const {
  Image image = augment_.crop == "random_resized" ? random_resized_crop(dataset, index, random)
                                                  : central_crop(dataset, index, random);
  if (augment_.vflip > 0 && random.chance(augment_.vflip)) turn_upside_down(image);
  rand_augment(image, augment_, filter_, mean_, random);
  if (augment_.color_jitter > 0) jitter_colours(image, augment_.color_jitter, random);
  if (random.chance(augment_.erase)) erase(image, random);
  return image;
}

}  // namespace cairn
