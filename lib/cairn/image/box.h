#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace cairn {

/// A rectangle around an object, in shares of the image's width and height.
struct Box {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
  int32_t label = 0;  ///< An index into the classes.
  /// A crowd or a difficult object. It is not trained on, and what is found in it does not count.
  bool is_ignored = false;

  float area() const { return (right - left) * (bottom - top); }

  float overlap(const Box& other) const {
    return std::max(std::min(right, other.right) - std::max(left, other.left), 0.0F) *
           std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.0F);
  }

  /// Intersection over union.
  float iou(const Box& other) const {
    const float shared = overlap(other);
    return shared / (area() + other.area() - shared);
  }

  /// The part that is within the image.
  Box clipped() const {
    Box box = *this;
    for (float* edge : {&box.left, &box.top, &box.right, &box.bottom}) {
      *edge = std::clamp(*edge, 0.0F, 1.0F);
    }
    return box;
  }
};

/// An object that a detector has found, with its probability.
struct Detection {
  Box box;
  float score = 0;

  /// Whether one of the others has its class, and overlaps it by more than that.
  bool is_hidden_by(const std::vector<Detection>& others, float max_iou) const {
    return std::ranges::any_of(others, [&](const Detection& other) {
      return other.box.label == box.label && other.box.iou(box) > max_iou;
    });
  }
};

}  // namespace cairn
