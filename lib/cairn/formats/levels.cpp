#include "cairn/formats/levels.h"

namespace cairn {

Image without_alpha(int64_t width, int64_t height, std::span<const uint8_t> rgba) {
  constexpr size_t kAlpha = Image::kChannels;
  constexpr size_t kStep = kAlpha + 1;
  constexpr int kHalf = 128;
  Image image(width, height);
  auto out = image.pixels.begin();
  size_t faintest = 0;
  for (size_t at = 0; at < rgba.size(); at += kStep) {
    for (size_t channel = 0; channel < kAlpha; ++channel) *out++ = rgba[at + channel];
    if (rgba[at + kAlpha] < rgba[faintest + kAlpha]) faintest = at;
  }
  const std::span<const uint8_t> ground = rgba.subspan(faintest, kStep);
  if (ground[kAlpha] == UINT8_MAX) return image;

  bool has_one_colour = true;
  bool has_one_alpha = true;
  int64_t visible = 0;
  int64_t like_the_ground = 0;
  for (size_t at = 0; at < rgba.size(); at += kStep) {
    const bool is_alike = std::ranges::equal(rgba.subspan(at, kAlpha), ground.first(kAlpha));
    has_one_colour = has_one_colour && is_alike;
    has_one_alpha = has_one_alpha && rgba[at + kAlpha] == ground[kAlpha];
    if (rgba[at + kAlpha] < ground[kAlpha] + kHalf) continue;
    ++visible;
    like_the_ground += is_alike ? 1 : 0;
  }
  // Without its alpha, that much of the picture would vanish into the ground.
  const bool needs_alpha = has_one_colour ? !has_one_alpha : like_the_ground > visible / 10;
  if (!needs_alpha) return image;
  const int paper = ground[0] + ground[1] + ground[2] < 3 * kHalf ? UINT8_MAX : 0;
  for (size_t at = 0; at < image.pixels.size(); ++at) {
    const int alpha = rgba[at / kAlpha * kStep + kAlpha];
    image.pixels[at] = static_cast<uint8_t>(
        (image.pixels[at] * alpha + paper * (UINT8_MAX - alpha) + kHalf - 1) / UINT8_MAX);
  }
  return image;
}

}  // namespace cairn
