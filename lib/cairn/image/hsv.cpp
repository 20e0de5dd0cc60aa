#include <algorithm>

#include "cairn/core/vectorised.h"
#include "cairn/image/colour.h"

namespace cairn {
namespace {

constexpr size_t kRunLength = 256;
using Plane = std::array<float, kRunLength>;

/// Rounds a number that is not negative down.
inline __attribute__((always_inline)) float whole_part(float value) {
  return static_cast<float>(static_cast<int>(value));
}

inline __attribute__((always_inline)) float wrapped(float value, float period) {
  return value >= period ? value - period : value;
}

/// It leaves half a level added to each result.
inline __attribute__((always_inline)) void scale_planes(Plane& reds, Plane& greens, Plane& blues,
                                                        const std::array<float, 3> factors) {
  for (size_t i = 0; i < kRunLength; ++i) {
    const float red = reds[i];
    const float green = greens[i];
    const float blue = blues[i];
    const float higher = std::max(red, green);
    const float lower = std::min(red, green);
    const float most = std::max(higher, blue);
    const float spread = most - std::min(lower, blue);
    const float past_red = green == most ? blue - red + 2 * spread : red - green + 4 * spread;
    const float turn = (red == most ? green - blue : past_red) * 30 / std::max(spread, 1.0F);
    const float old_hue = wrapped(whole_part(turn + 180.5F), 180);
    const float old_saturation = whole_part(255 * spread / std::max(most, 1.0F) + 0.5F);

    const float sixths = wrapped(whole_part(old_hue * factors[0]), 180) * (1.0F / 30);
    const float value = whole_part(std::min(most * factors[2], 255.0F));
    const float chroma =
        value * whole_part(std::min(old_saturation * factors[1], 255.0F)) * (1.0F / 255);
    const auto level = [=](float lead) {
      const float place = wrapped(sixths + lead, 6);
      return value + 0.5F - chroma * std::clamp(std::min(place, 4 - place), 0.0F, 1.0F);
    };
    reds[i] = level(5);
    greens[i] = level(3);
    blues[i] = level(1);
  }
}

}  // namespace

CAIRN_VECTORISED void scale_hsv(Image& image, const std::array<float, 3>& factors) {
  const size_t count = image.pixels.size() / Image::kChannels;
  Plane reds{};
  Plane greens{};
  Plane blues{};
  for (size_t first = 0; first < count; first += kRunLength) {
    uint8_t* const pixels = image.pixels.data() + first * Image::kChannels;
    const size_t length = std::min(count - first, kRunLength);
    for (size_t i = 0; i < length; ++i) {
      reds[i] = pixels[3 * i];
      greens[i] = pixels[3 * i + 1];
      blues[i] = pixels[3 * i + 2];
    }
    scale_planes(reds, greens, blues, factors);
    for (size_t i = 0; i < length; ++i) {
      pixels[3 * i] = static_cast<uint8_t>(reds[i]);
      pixels[3 * i + 1] = static_cast<uint8_t>(greens[i]);
      pixels[3 * i + 2] = static_cast<uint8_t>(blues[i]);
    }
  }
}

}  // namespace cairn
