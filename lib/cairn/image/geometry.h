#pragma once

#include <span>

#include "cairn/image/warp.h"

// Moves the pixels of either kind of image, and those of masks in the same way.
namespace cairn {

void flip_left_to_right(Image& image);
void flip_upside_down(Image& image);

/// Returns a copy of a part that lies within the image.
Image crop(const Image& image, const Rectangle& part);

/// Copies as much as fits, with the source's corner at that place.
void paste(const Image& source, int left, int top, Image& into);

/// A frame that is laid on an image.
struct View {
  /// Returns the one that has the part as it is. That may reach past the image.
  static View of_part(const Rectangle& part);

  /// These return what the frame shows, by bilinear filtering or by the nearest pixel. Outside the
  /// image it has the levels of `fill`, and outside the mask it is ignored.
  Image of(const Image& image, std::span<const double> fill) const;
  Mask of(const Mask& mask) const;

  Size size;
  /// The place in the image at the middle of the frame.
  double x = 0;
  double y = 0;
  double zoom = 1;
  double degrees = 0;
  bool is_mirrored = false;
  bool is_upside_down = false;
};

}  // namespace cairn
