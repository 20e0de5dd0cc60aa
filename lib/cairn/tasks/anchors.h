#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <array>
#include "cairn/formats/image.h"
#include "cairn/image/box.h"

namespace cairn {

/// SSD's default boxes for an image, and the way between them and objects. Each number and
/// each rounding is torchvision's for SSDlite.
class Anchors {
 public:
  static constexpr int64_t kOffsets = 4;

  /// Makes six anchors for each cell of six grids, whose strides are from 16 to 512.
  explicit Anchors(Size image);

  int64_t count() const { return std::ssize(anchors_); }

  /// For each anchor, writes 0 or its object's label + 1, and the offsets that lead to that object.
  void assign(const std::vector<Box>& objects, int64_t* classes, float* offsets) const;

  /// Returns up to `most` detections, best first, that overlap no better detection of their class.
  /// For each anchor, `offsets` has its four offsets, and `probs` has its probabilities of the
  /// background and of each class.
  std::vector<Detection> detect(std::span<const float> offsets, std::span<const float> probs,
                                size_t most) const;

 private:
  Box decode(size_t anchor, std::span<const float> offsets) const;

  std::array<float, 2> size_;  ///< The width and the height.
  std::vector<Box> anchors_;   ///< In pixels.
};

}  // namespace cairn
