#pragma once

#include <cstdint>

#include "cairn/core/random.h"
#include "cairn/formats/image.h"

namespace cairn {

enum class Filter : uint8_t { kBilinear, kBicubic };

inline Filter random_filter(Random& random) {
  return random.chance(0.5) ? Filter::kBilinear : Filter::kBicubic;
}

/// One direction of a crop, a resize and a second crop.
struct ResizeAxis {
  int source_start = 0;
  int source_length = 0;
  int64_t scaled_length = 0;  ///< What the source's span is resized to.
  int64_t kept_start = 0;     ///< Only this part of the result is computed.
  int kept_length = 0;
  bool reversed = false;  ///< Only across.
};

/// Antialiased, with Pillow's filters and rounding, which are what timm's models were trained on.
/// ATen has the same, but would start a thread pool inside each loader thread.
Image resize(const Image& source, const ResizeAxis& across, const ResizeAxis& down, Filter filter);

/// Resizes a part of an image to that size, whatever its shape.
Image stretch(const Image& source, const Rectangle& part, int width, int height, Filter filter,
              bool mirrored = false);

/// Return the size of an image that keeps its shape and just fits into `frame`, or just covers it.
Size fit_within(Size image, Size frame);
std::pair<int64_t, int64_t> cover(Size image, Size frame);

}  // namespace cairn
