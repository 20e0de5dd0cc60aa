#include "cairn/tasks/mask_sketch.h"

#include "cairn/data/sources/sections.h"

namespace cairn {
namespace {

struct SketchRun {
  int16_t label = 0;
  int16_t length = 0;
};

/// Returns the side of the square of pixels that one value stands for.
int sketch_step(Size size) {
  constexpr int kSide = 160;
  return (size.longer() + kSide - 1) / kSide;
}

}  // namespace

void append_sketch(std::span<const int16_t> classes, Size size, std::string& packed) {
  const int step = sketch_step(size);
  std::vector<SketchRun> runs;
  for (int64_t y = 0; y < size.height; y += step) {
    for (int64_t x = 0; x < size.width; x += step) {
      const int16_t label = classes[static_cast<size_t>(y * size.width + x)];
      if (runs.empty() || runs.back().label != label) runs.push_back({.label = label});
      ++runs.back().length;
    }
  }
  pack_section(packed, runs);
}

Mask find_sketch(const std::vector<std::string>& packed, int64_t number, Size size) {
  std::vector<int16_t> coarse;
  for (std::string_view rest : packed) {
    while (!rest.empty() && number > 0) {
      view_section(rest);
      --number;
    }
    if (rest.empty()) continue;
    for (const SketchRun& run : take_section<std::vector<SketchRun>>(rest)) {
      coarse.insert(coarse.end(), static_cast<size_t>(run.length), run.label);
    }
    break;
  }
  const int step = sketch_step(size);
  const int64_t columns = (size.width + step - 1) / step;
  Mask mask(size);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      mask.row(y)[x] = coarse.at(static_cast<size_t>(y / step * columns + x / step));
    }
  }
  return mask;
}

}  // namespace cairn
