#pragma once

#include <array>
#include <vector>

namespace cairn {

/// A width and a height, both above 0.
using BoxSize = std::array<double, 2>;

/// A box matches an anchor if neither side differs by this factor. No other box is learnt.
inline constexpr double kMaxAnchorRatio = 4;

/// Returns the share of the boxes that match an anchor, which is 1 if there are none.
double share_matched(const std::vector<BoxSize>& boxes, const std::vector<BoxSize>& anchors);

/// Returns that many anchors by rising area, from k-means on the logarithms of the boxes' sides.
std::vector<BoxSize> fit_anchors(const std::vector<BoxSize>& boxes, size_t count);

}  // namespace cairn
