#include "cairn/data/transforms/mosaic.h"

#include <cmath>
#include <numbers>

#include "cairn/image/warp.h"

namespace cairn {
namespace {

constexpr uint8_t kPaddingLevel = 114;

Image grey_image(int width, int height) {
  Image image(width, height);
  std::ranges::fill(image.pixels, kPaddingLevel);
  return image;
}

/// Copies as much as fits, with the source's corner at that place.
void paste(const Image& source, int left, int top, Image& into) {
  const int first = std::max(left, 0);
  const ptrdiff_t count = std::min(left + source.width, into.width) - first;
  for (int y = std::max(top, 0); count > 0 && y < std::min(top + source.height, into.height); ++y) {
    std::copy_n(source.row(y - top) + ptrdiff_t{first - left} * Image::kChannels,
                count * Image::kChannels, into.row(y) + ptrdiff_t{first} * Image::kChannels);
  }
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

/// From shares of an image that is at that place on a square, to shares of the square.
Affine placed_at(const Image& image, int left, int top, double side) {
  return {image.width / side, 0, left / side, 0, image.height / side, top / side};
}

/// A square on which images are laid, and a random view of it. Only the part that the view has is
/// kept.
class Canvas {
 public:
  Canvas(int side, int view_side, const AugmentConfig& augment, Random& random)
      : side_(side),
        view_side_(view_side),
        zoom_(random.uniform(1 - augment.zoom, 1 + augment.zoom)) {
    const double angle = random.uniform(-augment.degrees, augment.degrees) * std::numbers::pi / 180;
    const double x = view_side * random.uniform(0.5 - augment.translate, 0.5 + augment.translate);
    const double y = view_side * random.uniform(0.5 - augment.translate, 0.5 + augment.translate);
    const double middle = side / 2.0;
    const double cos = std::cos(angle) / zoom_;
    const double sin = std::sin(angle) / zoom_;
    from_view_ = {cos, -sin, middle - cos * x + sin * y, sin, cos, middle - sin * x - cos * y};
    // The inverse, in shares of the two squares.
    const double scale = zoom_ * zoom_ * side / view_side;
    to_view_ = {scale * cos,  scale * sin, x / view_side - scale * (cos + sin) / 2,
                -scale * sin, scale * cos, y / view_side - scale * (cos - sin) / 2};

    const auto length = static_cast<float>(view_side);
    const Box seen = moved_by(from_view_, {.right = length, .bottom = length});
    const auto span = [side](float low, float high) {
      const int first = std::clamp(static_cast<int>(low) - 1, 0, side - 1);
      return std::pair(first, std::clamp(static_cast<int>(high) + 2, first + 1, side) - first);
    };
    std::tie(kept_.left, kept_.width) = span(seen.left, seen.right);
    std::tie(kept_.top, kept_.height) = span(seen.top, seen.bottom);
    pixels_ = grey_image(kept_.width, kept_.height);
  }

  bool shows(const Rectangle& part) const {
    return part.left < kept_.left + kept_.width && kept_.left < part.left + part.width &&
           part.top < kept_.top + kept_.height && kept_.top < part.top + part.height;
  }

  void lay(const BoxedImage& sample, int left, int top) {
    paste(sample.image, left - kept_.left, top - kept_.top, pixels_);
    for (const Box& box : sample.boxes) {
      const Box laid = moved_by(placed_at(sample.image, left, top, side_), box).clipped();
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
      return {.image = zoom(pixels_, map, grey, view_side_, view_side_), .boxes = boxes_};
    }
    return {.image = warp(pixels_, map, Filter::kBilinear, grey, view_side_, view_side_),
            .boxes = boxes_};
  }

 private:
  /// Not if the view has only a sliver of the object.
  bool is_worth_keeping(const Box& laid, const Box& seen) const {
    const double width = static_cast<double>(seen.right - seen.left) * view_side_;
    const double height = static_cast<double>(seen.bottom - seen.top) * view_side_;
    const double shorter = std::min(width, height);
    return shorter > 2 && std::max(width, height) < 100 * shorter &&
           width * height > 0.1 * zoom_ * zoom_ * laid.area() * side_ * side_;
  }

  int side_;
  int view_side_;
  double zoom_;
  Affine from_view_{};  ///< In pixels.
  Affine to_view_{};
  Rectangle kept_;
  Image pixels_;
  std::vector<Box> boxes_;
};

}  // namespace

BoxedImage letterbox(const BoxedImage& sample, int side) {
  const int left = (side - sample.image.width) / 2;
  const int top = (side - sample.image.height) / 2;
  const Affine place = placed_at(sample.image, left, top, side);
  BoxedImage result{
      .image = grey_image(side, side), .boxes = {}, .source = moved_by(place, sample.source)};
  paste(sample.image, left, top, result.image);
  for (const Box& box : sample.boxes) result.boxes.push_back(moved_by(place, box).clipped());
  return result;
}

BoxedImage warp_letterboxed(const BoxedImage& sample, int side, const AugmentConfig& augment,
                            Random& random) {
  Canvas canvas(side, side, augment, random);
  canvas.lay(sample, (side - sample.image.width) / 2, (side - sample.image.height) / 2);
  return canvas.view();
}

BoxedImage make_mosaic(const std::function<BoxedImage(int)>& load, int side,
                       const AugmentConfig& augment, Random& random) {
  Canvas canvas(2 * side, side, augment, random);
  const int x = side / 2 + random.below(side);
  const int y = side / 2 + random.below(side);
  for (int corner = 0; corner < 4; ++corner) {
    const auto place = [&](int width, int height) -> Rectangle {
      return {.left = corner % 2 == 0 ? x - width : x,
              .top = corner < 2 ? y - height : y,
              .width = width,
              .height = height};
    };
    if (!canvas.shows(place(side, side))) continue;
    const BoxedImage sample = load(corner);
    const Rectangle part = place(sample.image.width, sample.image.height);
    canvas.lay(sample, part.left, part.top);
  }
  return canvas.view();
}

}  // namespace cairn
