#include "cairn/data/transforms/segmentation.h"

#include <cmath>

#include "cairn/data/transforms/classification.h"

namespace cairn {

View draw_view(Size image, const Config& config, Random& random) {
  const AugmentConfig& augment = config.augment;
  View view{.size = input_size(config.data),
            .zoom = random.uniform(1 - augment.zoom, 1 + augment.zoom)};
  // Whole pixels keep a plain crop sharp. An image that is too small lies anywhere in the frame.
  const auto middle = [&](int length, int frame) {
    const double seen = frame / view.zoom;
    const auto slack = static_cast<int>(length - seen);
    return std::min(slack, 0) + random.below(std::abs(slack) + 1) + seen / 2;
  };
  view.x = middle(image.width, view.size.width);
  view.y = middle(image.height, view.size.height);
  view.degrees = random.uniform(-augment.degrees, augment.degrees);
  view.is_mirrored = random.chance(augment.flip.value());
  view.is_upside_down = random.chance(augment.vflip);
  return view;
}

Windows::Axis::Axis(int image_length, int window_length)
    : length(image_length), window(window_length) {
  const int stride = window * 3 / 4;
  count = 1 + (std::max(length - window, 0) + stride - 1) / stride;
}

int Windows::Axis::start(int64_t number) const {
  return count == 1 ? 0 : static_cast<int>(number * (length - window) / (count - 1));
}

int Windows::Axis::border(int64_t number) const {
  if (number == 0) return 0;
  return number == count ? length : (start(number - 1) + window + start(number)) / 2;
}

Windows::Windows(Size image, Size window)
    : across_(image.width, window.width), down_(image.height, window.height) {}

Rectangle Windows::place(int64_t number) const {
  return {.left = across_.start(number % across_.count),
          .top = down_.start(number / across_.count),
          .width = across_.window,
          .height = down_.window};
}

Rectangle Windows::own_part(int64_t number) const {
  const int64_t column = number % across_.count;
  const int64_t row = number / across_.count;
  return {.left = across_.border(column) - across_.start(column),
          .top = down_.border(row) - down_.start(row),
          .width = across_.border(column + 1) - across_.border(column),
          .height = down_.border(row + 1) - down_.border(row)};
}

}  // namespace cairn
