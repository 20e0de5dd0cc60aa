// Liu et al., "SSD: Single Shot MultiBox Detector", section 2.2.
#include "cairn/tasks/anchors.h"

#include <array>
#include <cmath>
#include <tuple>

namespace cairn {
namespace {

constexpr float kCentreWeight = 10;
constexpr float kSizeWeight = 5;

Box scaled(Box box, const std::array<float, 2>& size) {
  for (float* edge : {&box.left, &box.right}) *edge *= size[0];
  for (float* edge : {&box.top, &box.bottom}) *edge *= size[1];
  return box;
}

/// One direction of a box.
struct Span {
  Span(float low, float high) : length(high - low), centre(low + 0.5F * length) {}
  float length;
  float centre;
};

std::array<Span, 2> spans_of(const Box& box) {
  return {Span(box.left, box.right), Span(box.top, box.bottom)};
}

/// The widths and heights of a cell's anchors, in shares of the image.
std::vector<std::pair<double, double>> shapes_at(int level, int levels) {
  const auto scale = [levels](int k) {
    return k == levels ? 1 : 0.2 + (0.95 - 0.2) * k / (levels - 1);
  };
  const double side = scale(level);
  const double between = std::sqrt(side * scale(level + 1));
  std::vector<std::pair<double, double>> shapes{{side, side}, {between, between}};
  for (const double ratio : {2, 3}) {
    const double longer = std::min(side * std::sqrt(ratio), 1.0);
    shapes.emplace_back(longer, side / std::sqrt(ratio));
    shapes.emplace_back(side / std::sqrt(ratio), longer);
  }
  return shapes;
}

}  // namespace

Anchors::Anchors(Size image)
    : size_{static_cast<float>(image.width), static_cast<float>(image.height)} {
  constexpr int kLevels = 6;
  const auto centre = [](int cell, int cells) {
    return (static_cast<float>(cell) + 0.5F) / static_cast<float>(cells);
  };
  for (int level = 0; level < kLevels; ++level) {
    const int stride = 16 << level;
    const int columns = (image.width + stride - 1) / stride;
    const int rows = (image.height + stride - 1) / stride;
    const auto shapes = shapes_at(level, kLevels);
    for (int cell = 0; cell < columns * rows; ++cell) {
      const float x = centre(cell % columns, columns);
      const float y = centre(cell / columns, rows);
      for (const auto& [width, height] : shapes) {
        const float across = static_cast<float>(width) / 2;
        const float down = static_cast<float>(height) / 2;
        anchors_.push_back(scaled(
            {.left = x - across, .top = y - down, .right = x + across, .bottom = y + down}, size_));
      }
    }
  }
}

void Anchors::assign(const std::vector<Box>& objects, int64_t* classes, float* offsets) const {
  constexpr float kMinMatchIou = 0.5;
  std::vector<const Box*> owners(anchors_.size());
  std::vector<float> overlaps(anchors_.size(), std::nextafter(kMinMatchIou, 0.0F));
  std::vector<std::pair<size_t, const Box*>> best_anchors;
  for (const Box& object : objects) {
    const Box in_pixels = scaled(object, size_);
    if (in_pixels.area() <= 0) continue;  // Rounding has closed it.
    size_t best = 0;
    float highest = 0;
    for (size_t a = 0; a < anchors_.size(); ++a) {
      const float iou = in_pixels.iou(anchors_[a]);
      if (iou > highest) std::tie(best, highest) = std::pair(a, iou);
      if (iou > overlaps[a]) std::tie(owners[a], overlaps[a]) = std::pair(&object, iou);
    }
    best_anchors.emplace_back(best, &object);
  }
  // Each object gets its best anchor, however little they overlap.
  for (const auto& [anchor, object] : best_anchors) owners[anchor] = object;

  std::fill_n(offsets, count() * kOffsets, 0.0F);
  for (size_t a = 0; a < anchors_.size(); ++a, offsets += kOffsets) {
    classes[a] = owners[a] == nullptr ? 0 : owners[a]->label + 1;
    if (owners[a] == nullptr) continue;
    const auto from = spans_of(anchors_[a]);
    const auto to = spans_of(scaled(*owners[a], size_));
    for (const size_t axis : {0U, 1U}) {
      offsets[axis] = kCentreWeight * (to[axis].centre - from[axis].centre) / from[axis].length;
      offsets[2 + axis] = kSizeWeight * std::log(to[axis].length / from[axis].length);
    }
  }
}

Box Anchors::decode(size_t anchor, std::span<const float> offsets) const {
  const float most_growth = std::log(1000.0F / 16);
  std::array<float, kOffsets> edges{};
  const auto from = spans_of(anchors_[anchor]);
  for (const size_t axis : {0U, 1U}) {
    const float* offset = &offsets[anchor * kOffsets + axis];
    const float centre = offset[0] / kCentreWeight * from[axis].length + from[axis].centre;
    const float half =
        std::exp(std::min(offset[2] / kSizeWeight, most_growth)) * from[axis].length / 2;
    edges[axis] = (centre - half) / size_[axis];
    edges[2 + axis] = (centre + half) / size_[axis];
  }
  return Box{.left = edges[0], .top = edges[1], .right = edges[2], .bottom = edges[3]}.clipped();
}

std::vector<Detection> Anchors::detect(std::span<const float> offsets, std::span<const float> probs,
                                       size_t most) const {
  constexpr float kMinScore = 0.001F;
  constexpr size_t kMaxPerClass = 300;
  constexpr float kNmsIouThreshold = 0.55F;
  const size_t classes = probs.size() / anchors_.size();
  std::vector<size_t> candidates;
  for (size_t i = 0; i < probs.size(); ++i) {
    if (i % classes != 0 && probs[i] > kMinScore) candidates.push_back(i);
  }
  // A heap, since few of them are ever looked at.
  const auto is_worse = [&](size_t a, size_t b) {
    return std::pair(probs[a], b) < std::pair(probs[b], a);
  };
  std::ranges::make_heap(candidates, is_worse);
  std::vector<size_t> seen(classes);
  std::vector<Detection> kept;
  for (; !candidates.empty() && kept.size() < most; candidates.pop_back()) {
    std::ranges::pop_heap(candidates, is_worse);
    const size_t i = candidates.back();
    if (++seen[i % classes] > kMaxPerClass) continue;
    Box box = decode(i / classes, offsets);
    box.label = static_cast<int32_t>(i % classes) - 1;
    const Detection found{.box = box, .score = probs[i]};
    if (!std::isnan(box.area()) && !found.is_hidden_by(kept, kNmsIouThreshold)) {
      kept.push_back(found);
    }
  }
  return kept;
}

}  // namespace cairn
