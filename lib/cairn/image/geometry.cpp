#include "cairn/image/geometry.h"

#include <cmath>
#include <numbers>

namespace cairn {
namespace {

Affine map_of(const View& view) {
  const double angle = view.degrees * std::numbers::pi / 180;
  const double across = (view.is_mirrored ? -1 : 1) / view.zoom;
  const double down = (view.is_upside_down ? -1 : 1) / view.zoom;
  Affine map{across * std::cos(angle), -down * std::sin(angle), view.x,
             across * std::sin(angle), down * std::cos(angle),  view.y};
  for (const size_t row : {0U, 3U}) {
    map.at(row + 2) -= (map.at(row) * view.size.width + map.at(row + 1) * view.size.height) / 2;
  }
  return map;
}

/// Calls `use` with the number of each pixel of the frame that lies on the source, and its place
/// there.
template <class Use>
void for_each_place(const Affine& map, Size frame, Size source, const Use& use) {
  size_t pixel = 0;
  for (int y = 0; y < frame.height; ++y) {
    for (int x = 0; x < frame.width; ++x, ++pixel) {
      const double from_x = map[0] * (x + 0.5) + map[1] * (y + 0.5) + map[2];
      const double from_y = map[3] * (x + 0.5) + map[4] * (y + 0.5) + map[5];
      if (from_x >= 0 && from_y >= 0 && from_x < source.width && from_y < source.height) {
        use(pixel, from_x, from_y);
      }
    }
  }
}

Image warp_levels(const Image& source, const Affine& map, Size frame,
                  std::span<const double> fill) {
  Image result = source.blank(frame);
  const auto depth = static_cast<size_t>(source.channels);
  for (size_t at = 0; at < result.levels.size() && !source.is_prepared; ++at) {
    result.levels[at] = static_cast<float>(fill[at % depth]);
  }
  const auto neighbours = [](double place, int length) {
    const double centred = std::clamp(place - 0.5, 0.0, length - 1.0);
    const auto first = static_cast<int>(centred);
    return std::tuple(first, std::min(first + 1, length - 1), static_cast<float>(centred - first));
  };
  const auto at = [&source](int x, int y) {
    return source.levels.data() + (ptrdiff_t{y} * source.width + x) * source.channels;
  };
  for_each_place(map, frame, source.size(), [&](size_t pixel, double x, double y) {
    const auto [left, right, across] = neighbours(x, source.width);
    const auto [top, bottom, down] = neighbours(y, source.height);
    for (size_t c = 0; c < depth; ++c) {
      const float upper = at(left, top)[c] + across * (at(right, top)[c] - at(left, top)[c]);
      const float lower =
          at(left, bottom)[c] + across * (at(right, bottom)[c] - at(left, bottom)[c]);
      result.levels[pixel * depth + c] = upper + down * (lower - upper);
    }
  });
  return result;
}

}  // namespace

void flip_left_to_right(Image& image) {
  const ptrdiff_t step = image.pixel_bytes();
  for (int y = 0; y < image.height; ++y) {
    uint8_t* right = image.row(y + 1) - step;
    for (uint8_t* left = image.row(y); left < right; left += step, right -= step) {
      std::swap_ranges(left, left + step, right);
    }
  }
}

void flip_upside_down(Image& image) {
  for (int y = 0; y < image.height / 2; ++y) {
    std::swap_ranges(image.row(y), image.row(y + 1), image.row(image.height - 1 - y));
  }
}

Image crop(const Image& image, const Rectangle& part) {
  Image result = image.blank({.width = part.width, .height = part.height});
  paste(image, -part.left, -part.top, result);
  return result;
}

void paste(const Image& source, int left, int top, Image& into) {
  const ptrdiff_t step = source.pixel_bytes();
  const int first = std::max(left, 0);
  const int count = std::min(left + source.width, into.width) - first;
  for (int y = std::max(top, 0); count > 0 && y < std::min(top + source.height, into.height); ++y) {
    std::copy_n(source.row(y - top) + (first - left) * step, count * step,
                into.row(y) + first * step);
  }
}

View View::of_part(const Rectangle& part) {
  return {.size = {.width = part.width, .height = part.height},
          .x = part.left + part.width / 2.0,
          .y = part.top + part.height / 2.0};
}

Image View::of(const Image& image, std::span<const double> fill) const {
  Affine map = map_of(*this);
  if (image.has_levels()) return warp_levels(image, map, size, fill);
  // `warp` takes time for every pixel of its source, so it gets only those that may be seen.
  const auto seen = [&](size_t row, double middle, int length) {
    const double reach =
        (std::abs(map.at(row)) * size.width + std::abs(map.at(row + 1)) * size.height) / 2 + 2;
    const auto first = static_cast<int>(std::clamp(middle - reach, 0.0, length - 1.0));
    map.at(row + 2) -= first;
    return std::pair(
        first, static_cast<int>(std::clamp<double>(middle + reach, first + 1, length)) - first);
  };
  const auto [left, width] = seen(0, x, image.width);
  const auto [top, height] = seen(3, y, image.height);
  Colour colour{};
  for (size_t c = 0; c < colour.size(); ++c) {
    colour.at(c) = static_cast<uint8_t>(std::lround(255 * fill[c]));
  }
  return warp(crop(image, {.left = left, .top = top, .width = width, .height = height}), map,
              Filter::kBilinear, colour, size.width, size.height);
}

Mask View::of(const Mask& mask) const {
  Mask result(size);
  for_each_place(map_of(*this), size, mask.size, [&](size_t pixel, double from_x, double from_y) {
    result.classes[pixel] = mask.row(static_cast<int>(from_y))[static_cast<int>(from_x)];
  });
  return result;
}

}  // namespace cairn
