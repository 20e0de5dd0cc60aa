#include "cairn/data/transforms/classification.h"

#include <algorithm>
#include <set>

#include "support/testing.h"

namespace cairn {
namespace {

class OneImage final : public Dataset {
 public:
  explicit OneImage(Image image) : Dataset({Field::image()}), image_(std::move(image)) {}
  int64_t size() const override { return 1; }
  FieldValue read(int64_t /*index*/, const Field& /*field*/) const override { return image_; }
  std::string fingerprint() const override { return ""; }

 private:
  Image image_;
};

}  // namespace

TEST_CASE("a random crop lies inside any image") {
  const AugmentConfig augment = Config().augment;
  Random random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    const int width = 1 + random.below(trial % 2 == 0 ? 4 : 900);
    const int height = 1 + random.below(trial % 3 == 0 ? 4 : 900);
    const Rectangle crop = draw_crop(width, height, augment, random);
    CAPTURE(width, height);
    REQUIRE(std::min({crop.left, crop.top, crop.width - 1, crop.height - 1}) >= 0);
    REQUIRE(crop.left + crop.width <= width);
    REQUIRE(crop.top + crop.height <= height);
  }
}

TEST_CASE("a padded crop with a flip moves a pixel to each allowed place, and no other") {
  Config config;
  config.augment.padding = 1;
  resolve_image_settings(config, {.width = 8, .height = 8});
  const ImageTransform transform(config);
  Image image(8, 8);
  image.row(4)[size_t{1} * Image::kChannels] = 255;  // Red at x = 1, y = 4.

  std::set<std::pair<ptrdiff_t, ptrdiff_t>> places;
  for (uint64_t key = 0; key < 400; ++key) {
    const Image result = transform.for_training(OneImage(image), 0, Random(random_bits(0, key)));
    const ptrdiff_t at = std::ranges::find(result.pixels, 255) - result.pixels.begin();
    REQUIRE(at % Image::kChannels == 0);
    places.emplace(at / Image::kChannels % 8, at / Image::kChannels / 8);
  }
  std::set<std::pair<ptrdiff_t, ptrdiff_t>> allowed;
  for (const ptrdiff_t x : {0, 1, 2, 5, 6, 7}) {
    for (const ptrdiff_t y : {3, 4, 5}) allowed.emplace(x, y);
  }
  REQUIRE(places == allowed);
}

}  // namespace cairn
