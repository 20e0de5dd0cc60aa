#pragma once

#include <span>
#include <string>

#include "cairn/formats/image.h"

// A predicted mask in a few bytes, which validation can keep for every window.
namespace cairn {

/// Appends the runs of a coarse copy of the classes, which are those of a window of that size.
void append_sketch(std::span<const int16_t> classes, Size size, std::string& packed);

/// Returns the one with that number among all those in `packed`, at its window's size.
Mask find_sketch(const std::vector<std::string>& packed, int64_t number, Size size);

}  // namespace cairn
