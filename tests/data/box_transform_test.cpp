#include "cairn/data/transforms/detection.h"

#include <set>

#include "cairn/image/colour.h"
#include "cairn/image/warp.h"
#include "support/testing.h"

namespace cairn {
namespace {

/// A rectangle in each of red, green and blue, whose label is its channel. The blue one is ignored.
class PaintedBoxes final : public Dataset {
 public:
  PaintedBoxes() : Dataset({Field::image(), Field::boxes({"red", "green", "blue"})}) {}
  int64_t size() const override { return 1; }
  std::string fingerprint() const override { return ""; }

  FieldValue read(int64_t /*index*/, const Field& field) const override {
    return field.kind == Field::Kind::kImage ? FieldValue(paint()) : FieldValue(objects());
  }

 private:
  static std::vector<Box> objects() {
    return {
        {.left = -0.1F, .top = 0.1F, .right = 0.3F, .bottom = 0.4F, .label = 0},
        {.left = 0.55F, .top = 0.5F, .right = 0.8F, .bottom = 0.9F, .label = 1},
        {.left = 0.4F, .top = 0.2F, .right = 0.6F, .bottom = 0.6F, .label = 2, .is_ignored = true}};
  }

  static Image paint() {
    Image image(400, 200);
    for (const Box& box : objects()) {
      for (auto y = std::lround(box.top * 200); y < std::lround(box.bottom * 200); ++y) {
        for (auto x = std::lround(box.clipped().left * 400); x < std::lround(box.right * 400);
             ++x) {
          image.row(static_cast<int>(y))[3 * x + box.label] = 255;
        }
      }
    }
    return image;
  }
};

Box bright_part(const Image& image, int channel) {
  const auto share = [&image](int pixels) {
    return static_cast<float>(pixels) / static_cast<float>(image.width);
  };
  Box box{.left = 1, .top = 1};
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      if (image.row(y)[3 * x + channel] < 128) continue;
      box = {.left = std::min(box.left, share(x)),
             .top = std::min(box.top, share(y)),
             .right = std::max(box.right, share(x + 1)),
             .bottom = std::max(box.bottom, share(y + 1))};
    }
  }
  return box;
}

BoxedImage sample_of(const BoxTransform& transform, uint64_t key, int64_t epoch = 0) {
  BadImages bad_images(/*skips=*/false);
  return transform.for_training(PaintedBoxes(), 0, Random(key), epoch, bad_images);
}

Config letterboxing() {
  Config config;
  config.data.image_size = 128;
  config.data.letterbox = true;
  resolve_box_settings(config);
  return config;
}

/// The share of the pixels of that colour which lie in a box of its label, and the share of those
/// boxes that has the colour. Both leave a margin of a pixel.
std::pair<double, double> agreement(const BoxedImage& sample, int label) {
  const Image& image = sample.image;
  const auto covers = [&](int x, int y, float margin) {
    return std::ranges::any_of(sample.boxes, [&](const Box& box) {
      const auto spans = [&](int place, float low, float high) {
        const float middle = static_cast<float>(place) + 0.5F;
        return middle > 128 * low - margin && middle < 128 * high + margin;
      };
      return box.label == label && spans(x, box.left, box.right) && spans(y, box.top, box.bottom);
    });
  };
  std::array<double, 4> counts{1, 1, 1, 1};
  for (int at = 0; at < image.width * image.height; ++at) {
    const int x = at % image.width;
    const int y = at / image.width;
    const bool is_lit = image.row(y)[3 * x + label] > 190;
    counts[0] += is_lit && covers(x, y, 1) ? 1 : 0;
    counts[1] += is_lit ? 1 : 0;
    counts[2] += is_lit && covers(x, y, -1.5F) ? 1 : 0;
    counts[3] += covers(x, y, -1.5F) ? 1 : 0;
  }
  return {counts[0] / counts[1], counts[2] / counts[3]};
}

}  // namespace

TEST_CASE("boxes stay on their objects through any crop and flip") {
  Config config;
  config.data.image_size = 100;
  config.augment.crop = "random_resized";
  config.augment.flip = 0.5;
  const BoxTransform transform(config);
  std::set<size_t> counts;
  std::set<bool> flips;
  for (uint64_t key = 0; key < 300; ++key) {
    INFO("key " << key);
    const auto [image, boxes, source] = sample_of(transform, key);
    counts.insert(boxes.size());
    if (boxes.size() == 2) flips.insert(boxes[0].left > boxes[1].left);
    for (const Box& box : boxes) {
      const Box seen = bright_part(image, box.label);
      for (const auto edge : {&Box::left, &Box::top, &Box::right, &Box::bottom}) {
        REQUIRE(std::abs(box.*edge - seen.*edge) < 0.011);
      }
    }
  }
  REQUIRE(counts == std::set<size_t>{1, 2});
  REQUIRE(flips.size() == 2);
}

TEST_CASE("a letterbox keeps the image's shape, in the middle of a grey square") {
  const auto [image, boxes, source] =
      BoxTransform(letterboxing()).for_validation(PaintedBoxes(), 0);
  REQUIRE(std::array{source.left, source.top, source.right, source.bottom} ==
          std::array{0.0F, 0.25F, 1.0F, 0.75F});
  for (const int y : {0, 31, 96, 127}) {
    REQUIRE(std::count(image.row(y), image.row(y + 1), 114) == 384);
  }
  for (const int y : {32, 95}) REQUIRE(std::count(image.row(y), image.row(y + 1), 0) == 384);
  REQUIRE(boxes.size() == 2);
  REQUIRE(boxes[1].iou({.left = 0.55F, .top = 0.5F, .right = 0.8F, .bottom = 0.7F}) > 0.9999F);
}

TEST_CASE("boxes stay on their objects through mosaics, zooms, shifts, turns and flips") {
  Config config = letterboxing();
  config.augment.mosaic = 0.7;
  config.augment.zoom = 0.5;
  config.augment.translate = 0.1;
  config.augment.vflip = 0.5;
  for (const double degrees : {0, 30}) {
    config.augment.degrees = degrees;
    const BoxTransform transform(config);
    double covered = 0;
    size_t most = 0;
    for (uint64_t key = 0; key < 100; ++key) {
      INFO("key " << key << ", degrees " << degrees);
      const BoxedImage sample = sample_of(transform, key);
      most = std::max(most, sample.boxes.size());
      for (const int label : {0, 1}) {
        const auto [in_boxes, of_boxes] = agreement(sample, label);
        covered += in_boxes / 200;
        if (degrees == 0) REQUIRE(of_boxes == 1);
      }
    }
    REQUIRE(covered > 0.9);  // Slivers have no box.
    REQUIRE(most > 4);
  }
}

TEST_CASE("the last epochs can do without mosaics") {
  Config config = letterboxing();
  config.augment.mosaic = 1;
  config.augment.flip = 0;
  config.train.epochs = 10;
  config.augment.mosaic_off_epochs = 3;
  const BoxTransform transform(config);
  const Image plain = transform.for_validation(PaintedBoxes(), 0).image;
  for (const int64_t epoch : {0, 6, 7, 9}) {
    REQUIRE((sample_of(transform, 1, epoch).image.pixels == plain.pixels) == (epoch >= 7));
  }
}

TEST_CASE("a zoom gives the pixels of a warp") {
  Image noise(37, 23);
  Random random(2);
  for (uint8_t& level : noise.pixels) level = static_cast<uint8_t>(random.below(256));
  for (const double scale : {0.6, 1.0, 1.9}) {
    const Affine map{scale, 0, -3.3, 0, scale, -2.1};
    const Image theirs = warp(noise, map, Filter::kBilinear, {1, 2, 3}, 50, 40);
    REQUIRE(std::ranges::equal(zoom(noise, map, {1, 2, 3}, 50, 40).pixels, theirs.pixels,
                               [](int a, int b) { return std::abs(a - b) <= 2; }));
  }
}

TEST_CASE("hue, saturation and value are scaled as bytes") {
  const auto scaled = [](std::vector<uint8_t> pixel, std::array<float, 3> factors) {
    Image image(1, 1);
    image.pixels = std::move(pixel);
    scale_hsv(image, factors);
    return std::vector<int>(image.pixels.begin(), image.pixels.end());
  };
  REQUIRE(scaled({200, 100, 100}, {1, 0, 0.5F}) == std::vector{100, 100, 100});
  REQUIRE(scaled({200, 100, 100}, {1, 2, 2}) == std::vector{255, 0, 0});
  REQUIRE(scaled({0, 255, 0}, {0.5F, 1, 1}) ==
          std::vector{255, 255, 0});  // From 120 to 60 degrees.
  REQUIRE(scaled({255, 0, 255}, {1.6F, 1, 1}) == std::vector{0, 255, 0});  // From 300 to 480.
  REQUIRE(scaled({0, 0, 0}, {2, 2, 2}) == std::vector{0, 0, 0});
  Random random(1);
  for (int i = 0; i < 1000; ++i) {
    std::vector<uint8_t> pixel(3);
    for (uint8_t& level : pixel) level = static_cast<uint8_t>(random.below(256));
    const std::vector<int> same = scaled(pixel, {1, 1, 1});
    // A hue is only good to a degree, which is a sixtieth of the range.
    for (size_t c = 0; c < 3; ++c) REQUIRE(std::abs(same[c] - pixel[c]) <= 5);
  }
}

}  // namespace cairn
