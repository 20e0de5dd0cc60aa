#pragma once

#include "cairn/formats/image.h"

// Images with every channel and every bit that their files have.
namespace cairn {

/// The values of a file as it stores them, turned upright.
struct Raster {
  /// Whether the last channel is marked as alpha, and is all or nothing in most pixels, or the same
  /// in all. Many programs mark a band such as infrared as alpha, so the values must tell.
  bool has_transparency() const;
  /// Returns the value that stands for white, given `data.white_level`.
  double white_for(WhiteLevel chosen) const {
    return values.was_deep ? chosen.value_or(white) : white;
  }

  Image values;  ///< Its levels are not scaled.
  double white = UINT8_MAX;
  bool has_alpha = false;
  /// Colours as 0xRRGGBB, if the values are indices into them.
  // NOLINTNEXTLINE(readability-redundant-member-init): it may be left out
  std::vector<uint32_t> palette = {};
};

/// The value of `data.channels`, which settles what a file leaves open.
using ChannelHint = std::optional<int64_t>;

Raster decode_raster(std::string_view bytes, ChannelHint channels = {});
Raster decode_png_raster(std::string_view bytes);
Raster decode_tiff_raster(std::string_view bytes, ChannelHint channels);
bool is_npy(std::string_view bytes);
Raster decode_npy(std::string_view bytes, ChannelHint channels);
Raster raster_of(const Image& rgb);

/// Returns eight-bit RGB. It throws unless the raster is grey or RGB.
Image to_bytes(const Raster& raster, WhiteLevel white);

/// Returns the image as levels with that many channels. Grey and RGB turn into each other, and it
/// throws for any other change.
Image to_levels(Image image, int64_t channels);

/// Decodes a file to levels with that many channels. Only transparency is ever dropped.
Image decode_levels(std::string_view bytes, int64_t channels, WhiteLevel white);

/// Returns a function that reads one value in the host's byte order, or null if there is none.
/// `kind` is NumPy's letter for floats, or for signed or unsigned integers.
using ValueReader = float (*)(const uint8_t*);
ValueReader reader_of_values(char kind, int64_t bits);
/// Returns the value that stands for white by default.
double usual_white(char kind, int64_t bits);

}  // namespace cairn
