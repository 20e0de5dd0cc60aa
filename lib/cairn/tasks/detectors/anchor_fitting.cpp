#include "cairn/tasks/detectors/anchor_fitting.h"

#include <algorithm>
#include <cmath>

namespace cairn {
namespace {

/// The larger of the factors by which the sides differ.
double size_ratio(const BoxSize& one, const BoxSize& other) {
  return std::max({one[0] / other[0], other[0] / one[0], one[1] / other[1], other[1] / one[1]});
}

size_t nearest_anchor(const BoxSize& box, const std::vector<BoxSize>& anchors) {
  const auto distance = [&box](const BoxSize& anchor) { return size_ratio(box, anchor); };
  return static_cast<size_t>(std::ranges::min_element(anchors, {}, distance) - anchors.begin());
}

double least_ratio(const BoxSize& box, const std::vector<BoxSize>& anchors) {
  return size_ratio(box, anchors[nearest_anchor(box, anchors)]);
}

}  // namespace

double share_matched(const std::vector<BoxSize>& boxes, const std::vector<BoxSize>& anchors) {
  const auto matched = std::ranges::count_if(
      boxes, [&](const BoxSize& box) { return least_ratio(box, anchors) < kMaxAnchorRatio; });
  return boxes.empty() ? 1 : static_cast<double>(matched) / static_cast<double>(boxes.size());
}

std::vector<BoxSize> fit_anchors(const std::vector<BoxSize>& boxes, size_t count) {
  constexpr int kRounds = 30;
  // Each starts at the box that the others suit least, so that rare shapes get an anchor too.
  std::vector<BoxSize> anchors{boxes.front()};
  while (anchors.size() < count) {
    anchors.push_back(
        std::ranges::max(boxes, {}, [&](const BoxSize& box) { return least_ratio(box, anchors); }));
  }
  for (int round = 0; round < kRounds; ++round) {
    std::vector<std::array<double, 3>> sums(count);
    for (const BoxSize& box : boxes) {
      auto& [widths, heights, members] = sums[nearest_anchor(box, anchors)];
      widths += std::log(box[0]);
      heights += std::log(box[1]);
      ++members;
    }
    for (size_t i = 0; i < count; ++i) {
      const auto& [widths, heights, members] = sums[i];
      if (members > 0) anchors[i] = {std::exp(widths / members), std::exp(heights / members)};
    }
  }
  std::ranges::stable_sort(anchors, {}, [](const BoxSize& size) { return size[0] * size[1]; });
  return anchors;
}

}  // namespace cairn
