#include "cairn/image/drawing.h"

#include <array>
#include <cmath>

#include "cairn/image/font.h"
#include "cairn/image/grid.h"

namespace cairn {
namespace {

using Paint = std::array<uint8_t, Image::kChannels>;

/// Bright, and far in hue from those of nearby classes.
Paint paint_of(int label) {
  Paint paint{};
  double angle = 2.4 * label;
  for (uint8_t& level : paint) {
    level = static_cast<uint8_t>(170 + 85 * std::cos(angle));
    angle -= 2.1;
  }
  return paint;
}

void fill_area(Image& image, const Rectangle& area, const Paint& paint) {
  for (int y = std::max(area.top, 0); y < std::min(area.top + area.height, image.height); ++y) {
    for (int x = std::max(area.left, 0); x < std::min(area.left + area.width, image.width); ++x) {
      std::ranges::copy(paint, image.row(y) + ptrdiff_t{x} * Image::kChannels);
    }
  }
}

}  // namespace

Image picture_of(Image image) {
  if (!image.has_levels()) return image;
  Image picture(image.width, image.height);
  const auto depth = static_cast<size_t>(image.channels);
  std::vector<float> shown(picture.pixels.size());
  for (size_t at = 0; at < shown.size(); ++at) {
    const float level = image.levels[at / Image::kChannels * depth +
                                     (depth < Image::kChannels ? 0 : at % Image::kChannels)];
    shown[at] = std::isfinite(level) ? level : 0;
  }
  const auto [least, most] = std::ranges::minmax(shown);
  const double gain = most > least ? UINT8_MAX / (double{most} - least) : 0;
  std::ranges::transform(shown, picture.pixels.begin(), [&](double level) {
    return static_cast<uint8_t>(std::lround((level - least) * gain));
  });
  return picture;
}

Image class_palette(int64_t classes) {
  Image palette(std::max<int64_t>(classes, UINT8_MAX + 1), 1);
  for (int label = 1; label < palette.width; ++label) {
    fill_area(palette, {.left = label, .width = 1, .height = 1}, paint_of(label - 1));
  }
  return palette;
}

Image overlay(Image picture, const Mask& mask) {
  constexpr int kStripe = 3;
  static const Image kPalette = class_palette(Mask::kMostClasses);
  for (int y = 0; y < picture.height; ++y) {
    uint8_t* out = picture.row(y);
    for (int x = 0; x < picture.width; ++x, out += Image::kChannels) {
      const int label = std::clamp<int>(mask.row(y)[x], Mask::kIgnored, kPalette.width - 1);
      if (label == 0 || (label == Mask::kIgnored && (x + y) / kStripe % 2 == 0)) continue;
      const uint8_t* paint = kPalette.row(0) + ptrdiff_t{std::max(label, 0)} * Image::kChannels;
      for (int c = 0; c < Image::kChannels; ++c) {
        out[c] = static_cast<uint8_t>((out[c] + paint[c]) / 2);
      }
    }
  }
  return picture;
}

Image side_by_side(const Image& left, const Image& right) {
  return make_image_grid({left, right}, 2);
}

void draw_box(Image& image, const Box& box, const std::string& caption) {
  const int dot = 1 + std::min(image.width, image.height) / 300;
  const auto pixel = [](float share, int length) {
    return static_cast<int>(std::lround(share * static_cast<float>(length)));
  };
  const int left = pixel(box.left, image.width);
  const int top = pixel(box.top, image.height);
  const int width = pixel(box.right, image.width) - left;
  const int height = pixel(box.bottom, image.height) - top;
  const Paint paint = paint_of(box.label);
  for (const int y : {top, top + height - dot}) {
    fill_area(image, {.left = left, .top = y, .width = width, .height = dot}, paint);
  }
  for (const int x : {left, left + width - dot}) {
    fill_area(image, {.left = x, .top = top, .width = dot, .height = height}, paint);
  }

  constexpr size_t kMaxCaptionLength = 80;
  const TextMask text = render_text(code_points(caption).substr(0, kMaxCaptionLength), 3 + 6 * dot);
  const int length = text.width + 2 * dot;
  const Rectangle label{.left = std::max(std::min(left, image.width - length), 0),
                        .top = std::max(top - text.height, 0),
                        .width = length,
                        .height = text.height};
  fill_area(image, label, paint);
  auto covered = text.coverage.begin();
  for (int y = 0; y < text.height; ++y) {
    for (int x = 0; x < text.width; ++x) {
      const int bare = 255 - *covered++;
      Paint ink = paint;
      for (uint8_t& level : ink) level = static_cast<uint8_t>(level * bare / 255);
      fill_area(image,
                {.left = label.left + dot + x, .top = label.top + y, .width = 1, .height = 1}, ink);
    }
  }
}

}  // namespace cairn
