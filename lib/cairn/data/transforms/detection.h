#pragma once

#include "cairn/data/bad_images.h"
#include "cairn/data/image_cache.h"
#include "cairn/data/transforms/mosaic.h"

namespace cairn {

/// Makes a detector's input from an image, and moves its boxes along.
class BoxTransform {
 public:
  /// The settings must be resolved.
  explicit BoxTransform(const Config& config);

  Size size() const { return size_; }

  /// Stretches or letterboxes the whole image.
  BoxedImage for_validation(const Image& image) const;
  BoxedImage for_validation(const Dataset& dataset, int64_t index) const;

  /// A crop keeps the boxes whose centres it has, and at least one if the image has any. The other
  /// images of a mosaic are loaded under the policy of `bad_images`.
  BoxedImage for_training(const Dataset& dataset, int64_t index, Random random, int64_t epoch,
                          BadImages& bad_images) const;

  /// Returns how a cache may keep the images of a split.
  static std::optional<CachedShape> cached_shape(const Config& config, Split split);

 private:
  Rectangle choose_crop(int width, int height, std::vector<Box>& boxes, Random& random) const;
  BoxedImage cropped(const Dataset& dataset, int64_t index, Random& random) const;
  /// Returns the image at the size that just fits into the input.
  BoxedImage fitted(const Dataset& dataset, int64_t index, int least_decoded_side) const;
  BoxedImage mosaic(const Dataset& dataset, int64_t index, Random& random,
                    BadImages& bad_images) const;

  Size size_;
  bool letterboxes_;
  int least_decoded_side_;
  int64_t mosaic_epochs_;
  Filter filter_;
  AugmentConfig augment_;
};

/// Gives values to the keys that `BoxTransform` reads, and refuses those that it would not. Only
/// `data.image_size` and `data.letterbox` must have values.
void resolve_box_settings(Config& config);

}  // namespace cairn
