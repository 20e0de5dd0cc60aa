#pragma once

#include "cairn/config/config.h"
#include "cairn/core/random.h"
#include "cairn/data/dataset.h"
#include "cairn/image/warp.h"

namespace cairn {

/// Gives `data.image_size`, `data.crop_pct`, `data.cache_side`, `augment.crop` and `augment.flip`
/// values where they are `auto`.
void resolve_image_settings(Config& config, Size default_size);

/// Returns `data.image_size`, which must be resolved.
Size input_size(const DataConfig& data);

/// Returns the filter that `data.interpolation` names.
Filter filter_of(const DataConfig& data);

/// Returns the frame that an image is resized to cover, before its centre is cropped.
Size validation_frame(const DataConfig& data);

/// Changes the colours as `augment.color_jitter` and `augment.hue` say.
void augment_colours(Image& image, const AugmentConfig& augment, Random& random);

/// Returns the `least_side` for the `CropRequest` of a training crop.
int least_decoded_side(const DataConfig& data);

/// Returns Inception's random crop, whose area and shape are drawn from `augment.scale` and
/// `augment.ratio`.
Rectangle draw_crop(int width, int height, const AugmentConfig& augment, Random& random);

/// Makes a classifier's input from an image, with the config's crop and augmentation. The
/// result has the image's kind of values, and `ModelInput` normalises it. All methods are safe from
/// any thread.
class ImageTransform {
 public:
  /// The config must have been through `resolve_image_settings`. The transform keeps no reference
  /// to it.
  explicit ImageTransform(const Config& config);

  /// Returns the side of a square input, in pixels. It refuses an oblong one.
  int size() const;
  Size shape() const { return size_; }

  /// Resizes the image to cover `size / crop_pct`, and crops the centre. Without `data.crop_pct`
  /// it stretches the whole image.
  Image for_validation(Image image) const;

  /// Returns a sample with its augmentation. The result depends on nothing but the arguments.
  Image for_training(const Dataset& dataset, int64_t index, Random random) const;

 private:
  // Each of these two also flips.
  Image random_resized_crop(const Dataset& dataset, int64_t index, Random& random) const;
  Image central_crop(const Dataset& dataset, int64_t index, Random& random) const;
  void erase(Image& image, Random& random) const;

  Size size_;
  int least_decoded_side_;
  std::optional<Size> frame_;
  Filter filter_;
  AugmentConfig augment_;
  std::vector<double> mean_levels_;
  std::vector<double> std_levels_;
  Colour mean_{};
  /// For each channel, evenly spaced quantiles of what is a standard normal once normalised.
  std::array<std::array<uint8_t, 256>, Image::kChannels> noise_{};
};

}  // namespace cairn
