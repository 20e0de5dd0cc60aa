// Windows bitmaps hold their pixels as they are, so this only finds them.
#include <array>
#include <bit>

#include "cairn/formats/bytes.h"
#include "cairn/formats/levels.h"

namespace cairn {
namespace {

struct BitmapLayout {
  explicit BitmapLayout(std::string_view bytes) {
    constexpr uint64_t kFileHeader = 14;
    constexpr uint64_t kOldestHeader = 12;
    constexpr uint64_t kWithMasks = 3;
    const auto field = [bytes](uint64_t at, uint64_t count) {
      return little_endian(bytes_at(bytes, at, count));
    };
    const uint64_t header = field(kFileHeader, 4);
    const bool is_oldest = header == kOldestHeader;
    width = static_cast<int32_t>(is_oldest ? field(18, 2) : field(18, 4));
    height = static_cast<int32_t>(is_oldest ? field(20, 2) : field(22, 4));
    bits = field(is_oldest ? 24 : 28, 2);
    const uint64_t compression = is_oldest ? 0 : field(30, 4);
    if (compression != 0 && compression != kWithMasks) {
      fail("it is a compressed BMP; save it as PNG");
    }
    if (bits != 24 && (!std::has_single_bit(bits) || bits > 32)) {
      fail("it has ", bits, " bits a pixel");
    }
    if (bits == 16) masks = {0x7c00, 0x3e0, 0x1f, 0};
    if (compression == kWithMasks) {
      masks = {field(54, 4), field(58, 4), field(62, 4), header >= 56 ? field(66, 4) : 0};
    }
    palette_start = kFileHeader + header;
    palette_step = is_oldest ? 3 : 4;
    pixels_start = field(10, 4);
  }

  int64_t width = 0;
  int64_t height = 0;  ///< Negative if the top row comes first.
  uint64_t bits = 0;
  std::array<uint64_t, 4> masks{0xff0000, 0xff00, 0xff, 0};  ///< Red, green, blue and alpha.
  uint64_t palette_start = 0;
  uint64_t palette_step = 0;
  uint64_t pixels_start = 0;
};

uint8_t level_under(uint64_t pixel, uint64_t mask) {
  return mask == 0 ? 0 : static_cast<uint8_t>((pixel & mask) * 255 / mask);
}

}  // namespace

Image decode_bmp(std::string_view bytes) {
  const BitmapLayout layout(bytes);
  const uint64_t bits = layout.bits;
  Image::check_size(layout.width, std::abs(layout.height));
  const uint64_t used = (static_cast<uint64_t>(layout.width) * bits + 7) / 8;
  const uint64_t stride = (used + 3) / 4 * 4;
  const std::string_view rows =
      bytes_at(bytes, layout.pixels_start,
               stride * static_cast<uint64_t>(std::abs(layout.height) - 1) + used);

  const int64_t height = std::abs(layout.height);
  std::vector<uint8_t> rgba(static_cast<size_t>(4 * layout.width * height));
  for (int64_t y = 0; y < height; ++y) {
    const std::string_view row = rows.substr(stride * static_cast<uint64_t>(y));
    auto out = rgba.begin() + (layout.height < 0 ? y : height - 1 - y) * 4 * layout.width;
    for (uint64_t bit = 0; bit < bits * static_cast<uint64_t>(layout.width); bit += bits) {
      uint64_t pixel = little_endian(row.substr(bit / 8, (bits + 7) / 8));
      if (bits <= 8) {
        const uint64_t index = pixel >> (8 - bits - bit % 8) & ((1U << bits) - 1);
        pixel =
            little_endian(bytes_at(bytes, layout.palette_start + index * layout.palette_step, 3));
      }
      for (const uint64_t mask : layout.masks) *out++ = level_under(pixel, mask);
    }
  }
  return without_alpha(layout.width, height, rgba);
}

}  // namespace cairn
