#pragma once

#include <string>

#include "cairn/formats/image.h"
#include "cairn/image/box.h"

namespace cairn {

/// Draws the box's outline in its class's colour, with the caption, which is UTF-8, above it.
void draw_box(Image& image, const Box& box, const std::string& caption);

/// Returns an image as eight-bit RGB for people to look at. Levels give their first three channels,
/// or else their first, stretched from the least value to the greatest.
Image picture_of(Image image);

/// Returns the picture with each class but the first tinted in its colour, and with stripes on what
/// is ignored.
Image overlay(Image picture, const Mask& mask);

/// Returns a row with the colours of that many classes, and of 256 at least. The first is black.
Image class_palette(int64_t classes);

/// Returns two pictures of one size, with a gap between them.
Image side_by_side(const Image& left, const Image& right);

}  // namespace cairn
