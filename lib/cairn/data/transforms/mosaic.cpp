#include "cairn/data/transforms/mosaic.h"

#include <cmath>
#include <numbers>

#include "cairn/image/geometry.h"
#include "cairn/image/warp.h"

namespace cairn {
namespace {

constexpr uint8_t kPaddingLevel = 114;

Image grey_image(int width, int height) {
  Image image(width, height);
  std::ranges::fill(image.pixels, kPaddingLevel);
  return image;
}

/// Returns the smallest box around the corners of `box`, once `map` has moved them.
Box moved_by(const Affine& map, Box box) {
  const auto along = [&box](double by_x, double by_y, double shift) {
    const double middle =
        (by_x * (box.left + box.right) + by_y * (box.top + box.bottom)) / 2 + shift;
    const double reach =
        (std::abs(by_x) * (box.right - box.left) + std::abs(by_y) * (box.bottom - box.top)) / 2;
    return std::pair(static_cast<float>(middle - reach), static_cast<float>(middle + reach));
  };
  const auto across = along(map[0], map[1], map[2]);
  std::tie(box.top, box.bottom) = along(map[3], map[4], map[5]);
  std::tie(box.left, box.right) = across;
  return box;
}

/// From shares of an image that is at that place on a frame, to shares of the frame.
Affine placed_at(const Image& image, int left, int top, Size frame) {
  const double width = frame.width;
  const double height = frame.height;
  return {image.width / width, 0, left / width, 0, image.height / height, top / height};
}

/// A frame on which images are laid, and a random view of it. Only the part that the view has is
/// kept.
class Canvas {
 public:
  Canvas(Size size, Size view, const AugmentConfig& augment, Random& random)
      : size_(size), view_(view), zoom_(random.uniform(1 - augment.zoom, 1 + augment.zoom)) {
    const double angle = random.uniform(-augment.degrees, augment.degrees) * std::numbers::pi / 180;
    const double x = view.width * random.uniform(0.5 - augment.translate, 0.5 + augment.translate);
    const double y = view.height * random.uniform(0.5 - augment.translate, 0.5 + augment.translate);

    const double cos = std::cos(angle) / zoom_;
    const double sin = std::sin(angle) / zoom_;
    from_view_ = {cos, -sin, size.width / 2.0 - cos * x + sin * y,
                  sin, cos,  size.height / 2.0 - sin * x - cos * y};
    // The inverse, in shares of the two frames.
    const double scale = zoom_ * zoom_ * size.width / view.width;
    const double tall = static_cast<double>(size.height) / size.width;
    to_view_ = {
        scale * cos,         scale * sin * tall, x / view.width - scale * (cos + sin * tall) / 2,
        -scale * sin / tall, scale * cos,        y / view.height - scale * (cos - sin / tall) / 2};

    const Box seen = moved_by(from_view_, {.right = static_cast<float>(view.width),
                                           .bottom = static_cast<float>(view.height)});
    const auto span = [](float low, float high, int side) {
      const int first = std::clamp(static_cast<int>(low) - 1, 0, side - 1);
      return std::pair(first, std::clamp(static_cast<int>(high) + 2, first + 1, side) - first);
    };
    std::tie(kept_.left, kept_.width) = span(seen.left, seen.right, size.width);
    std::tie(kept_.top, kept_.height) = span(seen.top, seen.bottom, size.height);
    pixels_ = grey_image(kept_.width, kept_.height);
  }

  bool shows(const Rectangle& part) const {
    return part.left < kept_.left + kept_.width && kept_.left < part.left + part.width &&
           part.top < kept_.top + kept_.height && kept_.top < part.top + part.height;
  }

  void lay(const BoxedImage& sample, int left, int top) {
    paste(sample.image, left - kept_.left, top - kept_.top, pixels_);
    for (const Box& box : sample.boxes) {
      const Box laid = moved_by(placed_at(sample.image, left, top, size_), box).clipped();
      const Box seen = moved_by(to_view_, laid).clipped();
      if (is_worth_keeping(laid, seen)) boxes_.push_back(seen);
    }
  }

  BoxedImage view() const {
    Affine map = from_view_;
    map[2] -= kept_.left;
    map[5] -= kept_.top;
    const Colour grey{kPaddingLevel, kPaddingLevel, kPaddingLevel};
    if (map[1] == 0) {
      return {.image = zoom(pixels_, map, grey, view_.width, view_.height), .boxes = boxes_};
    }
    return {.image = warp(pixels_, map, Filter::kBilinear, grey, view_.width, view_.height),
            .boxes = boxes_};
  }

 private:
  /// Not if the view has only a sliver of the object.
  bool is_worth_keeping(const Box& laid, const Box& seen) const {
    const double width = static_cast<double>(seen.right - seen.left) * view_.width;
    const double height = static_cast<double>(seen.bottom - seen.top) * view_.height;
    const double shorter = std::min(width, height);
    return shorter > 2 && std::max(width, height) < 100 * shorter &&
           width * height > 0.1 * zoom_ * zoom_ * laid.area() * size_.width * size_.height;
  }

  Size size_;
  Size view_;
  double zoom_;
  Affine from_view_{};  ///< In pixels.
  Affine to_view_{};
  Rectangle kept_;
  Image pixels_;
  std::vector<Box> boxes_;
};

}  // namespace

BoxedImage letterbox(const BoxedImage& sample, Size frame) {
  const int left = (frame.width - sample.image.width) / 2;
  const int top = (frame.height - sample.image.height) / 2;
  const Affine place = placed_at(sample.image, left, top, frame);
  BoxedImage result{.image = grey_image(frame.width, frame.height),
                    .boxes = {},
                    .source = moved_by(place, sample.source)};
  paste(sample.image, left, top, result.image);
  for (const Box& box : sample.boxes) result.boxes.push_back(moved_by(place, box).clipped());
  return result;
}

BoxedImage warp_letterboxed(const BoxedImage& sample, Size frame, const AugmentConfig& augment,
                            Random& random) {
  Canvas canvas(frame, frame, augment, random);
  canvas.lay(sample, (frame.width - sample.image.width) / 2,
             (frame.height - sample.image.height) / 2);
  return canvas.view();
}

BoxedImage make_mosaic(const std::function<BoxedImage(int)>& load, Size frame,
                       const AugmentConfig& augment, Random& random) {
  Canvas canvas({.width = 2 * frame.width, .height = 2 * frame.height}, frame, augment, random);
  const int x = frame.width / 2 + random.below(frame.width);
  const int y = frame.height / 2 + random.below(frame.height);
  for (int corner = 0; corner < 4; ++corner) {
    const auto place = [&](int width, int height) -> Rectangle {
      return {.left = corner % 2 == 0 ? x - width : x,
              .top = corner < 2 ? y - height : y,
              .width = width,
              .height = height};
    };
    if (!canvas.shows(place(frame.width, frame.height))) continue;
    const BoxedImage sample = load(corner);
    const Rectangle part = place(sample.image.width, sample.image.height);
    canvas.lay(sample, part.left, part.top);
  }
  return canvas.view();
}

}  // namespace cairn
