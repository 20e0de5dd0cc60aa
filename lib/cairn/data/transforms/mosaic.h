#pragma once

#include <functional>

#include "cairn/config/config.h"
#include "cairn/image/box.h"
#include "cairn/image/resize.h"

// YOLOv5's ways of putting images on a frame. Each image must just fit into it.
namespace cairn {

struct BoxedImage {
  Image image;
  std::vector<Box> boxes;  ///< Within the image, and none that is ignored.
  /// Where the source image is in this one.
  Box source{.right = 1, .bottom = 1};
};

/// Puts the image in the middle of a grey frame.
BoxedImage letterbox(const BoxedImage& sample, Size frame);

/// Letterboxes the image, and then zooms, rotates and shifts it at random.
BoxedImage warp_letterboxed(const BoxedImage& sample, Size frame, const AugmentConfig& augment,
                            Random& random);

/// Lays four images around a random point, and then zooms, rotates and shifts them at random.
/// `load` is called with 0 to 3, but only for the images that may be seen.
BoxedImage make_mosaic(const std::function<BoxedImage(int)>& load, Size frame,
                       const AugmentConfig& augment, Random& random);

}  // namespace cairn
