#pragma once

#include <array>
#include <cstdint>

// The layout of what YOLOv5's network gives.
namespace cairn::yolo {

inline constexpr std::array<int64_t, 3> kStrides{8, 16, 32};
inline constexpr int64_t kAnchors = 3;  ///< In each cell.

/// A row has the centre and the size of a box, and then these.
inline constexpr int64_t kObjectness = 4;
inline constexpr int64_t kClasses = 5;

/// The places of the tensors among the model's outputs.
enum Output : uint8_t { kRows, kLogits, kAnchorSizes };

}  // namespace cairn::yolo
