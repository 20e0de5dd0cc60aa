#pragma once

#include <array>
#include <functional>

#include "cairn/core/random.h"
#include "cairn/formats/image.h"

// Changes of colour, each with the meaning and the rounding that it has in Pillow.
namespace cairn {

void map_levels(Image& image, const std::function<int(int)>& new_level);

/// Stretches each channel to the whole range.
void auto_contrast(Image& image);

/// Flattens each channel's histogram.
void equalize(Image& image);

// A factor of 1 changes nothing. One of 0 gives black, even grey, a grey image and a blurred one.
void adjust_brightness(Image& image, double factor);
void adjust_contrast(Image& image, double factor);
void adjust_saturation(Image& image, double factor);
void adjust_sharpness(Image& image, double factor);

/// Brightness, contrast and saturation in a random order, as torchvision's ColorJitter has them.
/// It takes levels too, whose grey is the mean of their channels.
void jitter_colours(Image& image, double strength, Random& random);

/// Turns the hue of an image with three channels by that share of the circle.
void shift_hue(Image& image, double share);

/// Multiplies hue, saturation and value by the factors, as YOLOv5 does. Each is a byte, and the hue
/// wraps at 180.
void scale_hsv(Image& image, const std::array<float, 3>& factors);

/// A byte for each pixel, as Pillow's mode L has it.
std::vector<uint8_t> grey_levels(const Image& image);

}  // namespace cairn
