#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

/// Eight-bit RGB, row by row.
struct Image {
  static constexpr int kChannels = 3;
  static constexpr int64_t kMostPixels = 128'000'000;

  Image() = default;
  /// Black. Throws past `kMostPixels`, before allocating.
  Image(int64_t columns, int64_t rows);

  size_t row_bytes() const { return static_cast<size_t>(width) * kChannels; }
  uint8_t* row(int y) { return pixels.data() + static_cast<size_t>(y) * row_bytes(); }
  const uint8_t* row(int y) const { return pixels.data() + static_cast<size_t>(y) * row_bytes(); }

  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;
};

/// Grey and CMYK become RGB.
Image decode_jpeg(std::string_view bytes);

/// Grey, palettes and 16 bits become 8-bit RGB, and alpha is dropped.
Image decode_png(std::string_view bytes);

/// Goes by the contents and not the name. Refuses, naming the file, what it cannot decode.
Image read_image(FileSystem& files, const Path& path);

}  // namespace cairn
