#include "cairn/tasks/anchors.h"

#include "support/testing.h"

namespace cairn {

TEST_CASE("a detector that gives the training targets finds exactly the objects") {
  const Anchors anchors({.width = 128, .height = 128});
  REQUIRE(anchors.count() == int64_t{6} * (64 + 16 + 4 + 1 + 1 + 1));
  const std::vector<Box> objects{
      {.left = 0.1F, .top = 0.2F, .right = 0.4F, .bottom = 0.6F, .label = 0},
      {.left = 0.5F, .top = 0.5F, .right = 0.9F, .bottom = 0.8F, .label = 1}};
  const auto count = static_cast<size_t>(anchors.count());
  std::vector<int64_t> classes(count);
  std::vector<float> offsets(count * Anchors::kOffsets);
  anchors.assign(objects, classes.data(), offsets.data());

  std::vector<float> probs(count * 3);
  for (size_t i = 0; i < count; ++i) probs[3 * i + static_cast<size_t>(classes[i])] = 1;
  const std::vector<Detection> found = anchors.detect(offsets, probs, 100);
  REQUIRE(found.size() == 2);
  REQUIRE(found[0].box.label != found[1].box.label);
  for (const Detection& one : found) {
    REQUIRE(one.box.iou(objects.at(static_cast<size_t>(one.box.label))) > 0.999F);
  }
}

}  // namespace cairn
