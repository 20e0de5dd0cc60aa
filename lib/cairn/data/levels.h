#pragma once

#include "cairn/data/dataset.h"

// Datasets whose images keep every channel and every bit.
namespace cairn {

/// Looks at a few images, and returns the `data.channels`, `data.float_levels` and `data.normalise`
/// that lose nothing of them. It returns no key for eight-bit grey or RGB.
Json decide_levels(const Dataset& data, const Config& config);

/// Returns the dataset with levels for its pixels, if the config has `data.float_levels`.
std::unique_ptr<Dataset> with_levels(std::unique_ptr<Dataset> data, const DataConfig& config);

/// Reads an image file as such a dataset would.
Image read_image(FileSystem& files, const Path& path, const DataConfig& config);

/// Returns the mean and the standard deviation of each channel, in up to 256 images.
std::array<std::vector<double>, 2> measure_channels(const Dataset& data, const DataConfig& config);

}  // namespace cairn
