#include "cairn/data/transforms/classification.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numbers>

#include "cairn/data/transforms/rand_augment.h"
#include "cairn/image/colour.h"
#include "cairn/image/geometry.h"

namespace cairn {
namespace {

/// Pads with black, or levels with their mean, and crops to the first size.
Image shifted(const Image& image, int right, int down, std::span<const double> mean) {
  const Rectangle part{.left = -right, .top = -down, .width = image.width, .height = image.height};
  return image.has_levels() ? View::of_part(part).of(image, mean) : crop(image, part);
}

int nearest_int(double value) {
  return static_cast<int>(std::nearbyint(value));  // Halves go to even, as in torchvision.
}

}  // namespace

void resolve_image_settings(Config& config, Size default_size) {
  constexpr int64_t kMaxSmallImageSide = 64;
  if (!config.data.image_size) {
    config.data.set_image_size(std::clamp(default_size.width, 8, 4096),
                               std::clamp(default_size.height, 8, 4096));
  }
  const int64_t size = input_size(config.data).longer();
  const bool is_small = size <= kMaxSmallImageSide;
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

Size input_size(const DataConfig& data) {
  return {.width = static_cast<int>(data.image_width()),
          .height = static_cast<int>(data.image_height())};
}

Size validation_frame(const DataConfig& data) {
  const auto side = [&data](double length) {
    return static_cast<int>(length / data.crop_pct.value());
  };
  return {.width = side(input_size(data).width), .height = side(input_size(data).height)};
}

void augment_colours(Image& image, const AugmentConfig& augment, Random& random) {
  if (augment.color_jitter > 0) jitter_colours(image, augment.color_jitter, random);
  if (augment.hue > 0) shift_hue(image, random.uniform(-augment.hue, augment.hue));
}

int least_decoded_side(const DataConfig& data) {
  // Half as large again leaves the last word on sharpness to the filter.
  return data.reduced_decoding == true ? input_size(data).longer() * 3 / 2 : INT_MAX;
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
    : size_(input_size(config.data)),
      least_decoded_side_(least_decoded_side(config.data)),
      frame_(config.data.crop_pct ? std::optional(validation_frame(config.data)) : std::nullopt),
      filter_(filter_of(config.data)),
      augment_(config.augment),
      mean_levels_(config.data.mean),
      std_levels_(config.data.std) {
  // The ratios of a crop are to the input's own.
  for (double& ratio : augment_.ratio) ratio *= static_cast<double>(size_.width) / size_.height;
  for (size_t c = 0; c < Image::kChannels && !config.data.has_levels() && !config.data.prepared;
       ++c) {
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

int ImageTransform::size() const {
  if (size_.width != size_.height) {
    refuse("this task needs one number for data.image_size, and not ", size_);
  }
  return size_.width;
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
        if (image.has_levels()) {
          auto level =
              image.levels.begin() + (ptrdiff_t{y} * image.width + left + x) * image.channels;
          for (size_t c = 0; c < mean_levels_.size(); ++c) {
            *level++ = static_cast<float>(mean_levels_[c] + std_levels_[c] * random.normal());
          }
          continue;
        }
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
  if (image.size() == size_ && (image.is_prepared || frame_.value_or(size_) == size_)) return image;
  if (image.is_prepared) {
    refuse("an image of floats has ", image.size(), " pixels, but the model takes ", size_,
           "; resize it in Python");
  }
  if (!frame_) return stretch(image, image.whole(), size_.width, size_.height, filter_);
  const auto axis = [](int length, int64_t scaled, int kept) -> ResizeAxis {
    return {.source_length = length,
            .scaled_length = scaled,
            .kept_start = std::llrint(static_cast<double>(scaled - kept) / 2),
            .kept_length = kept};
  };
  const auto [width, height] = cover(image.size(), *frame_);
  return resize(image, axis(image.width, width, size_.width),
                axis(image.height, height, size_.height), filter_);
}

Image ImageTransform::random_resized_crop(const Dataset& dataset, int64_t index,
                                          Random& random) const {
  const auto choose = [&](int width, int height) {
    return draw_crop(width, height, augment_, random);
  };
  const auto [source, part] =
      dataset.excerpt(index, {.choose = choose, .least_side = least_decoded_side_});
  const Filter filter = augment_.random_interpolation ? random_filter(random) : filter_;
  return stretch(source, part, size_.width, size_.height, filter,
                 random.chance(augment_.flip.value()));
}

Image ImageTransform::central_crop(const Dataset& dataset, int64_t index, Random& random) const {
  Image image = for_validation(dataset.image(index));
  if (augment_.crop == "padded") {
    const int most = static_cast<int>(augment_.padding);
    const int right = random.below(2 * most + 1) - most;
    const int down = random.below(2 * most + 1) - most;
    image = shifted(image, right, down, mean_levels_);
  }
  if (random.chance(augment_.flip.value())) flip_left_to_right(image);
  return image;
}

Image ImageTransform::for_training(const Dataset& dataset, int64_t index, Random random) const {
  Image image = augment_.crop == "random_resized" ? random_resized_crop(dataset, index, random)
                                                  : central_crop(dataset, index, random);
  if (augment_.vflip > 0 && random.chance(augment_.vflip)) flip_upside_down(image);
  if (augment_.degrees > 0) {
    View turned = View::of_part(image.whole());
    turned.degrees = random.uniform(-augment_.degrees, augment_.degrees);
    image = turned.of(image, mean_levels_);
  }
  rand_augment(image, augment_, filter_, mean_, random);
  augment_colours(image, augment_, random);
  if (random.chance(augment_.erase)) erase(image, random);
  return image;
}

}  // namespace cairn
