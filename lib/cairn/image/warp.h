#pragma once

#include <array>

#include "cairn/image/resize.h"

namespace cairn {

using Colour = std::array<uint8_t, Image::kChannels>;

/// The result's pixel at (x, y) comes from (m0 x + m1 y + m2, m3 x + m4 y + m5), as in Pillow.
using Affine = std::array<double, 6>;

/// What comes from outside the image is `fill`.
Image warp(const Image& source, const Affine& map, Filter filter, const Colour& fill);

/// The same, for a result of another size than the source.
Image warp(const Image& source, const Affine& map, Filter filter, const Colour& fill, int width,
           int height);

/// Does what `warp` does with a bilinear filter, in less time, for a map that neither rotates nor
/// shears.
Image zoom(const Image& source, const Affine& map, const Colour& fill, int width, int height);

}  // namespace cairn
