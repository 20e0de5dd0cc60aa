#pragma once

#include <algorithm>
#include <span>

#include "cairn/formats/image.h"

// From the values that a file stores to eight-bit RGB.
namespace cairn {

/// Scales values from 0 to `white` to levels from 0 to 255. It throws for a value far outside.
class LevelScale {
 public:
  explicit LevelScale(double white) : white_(white), gain_(static_cast<float>(255 / white)) {}

  uint8_t operator()(float value) const {
    const float level = value * gain_;
    // Resampling leaves values a little out of range.
    const bool is_near = level >= -16 && level <= 271;
    if (!is_near) {
      fail("it has the value ", value, ", but data.white_level makes the range 0 to ", white_);
    }
    return static_cast<uint8_t>(std::clamp(level + 0.5F, 0.0F, 255.0F));
  }

 private:
  double white_;
  float gain_;
};

/// Returns the image without its alpha channel. If all its pixels have one colour, the picture is
/// in the alpha channel, and is drawn on white, or on black if that colour is light.
Image without_alpha(int64_t width, int64_t height, std::span<const uint8_t> rgba);

}  // namespace cairn
