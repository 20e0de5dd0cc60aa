#include <algorithm>

#include "cairn/formats/bytes.h"
#include "cairn/formats/image.h"

namespace cairn {

int exif_orientation(std::string_view exif) {
  constexpr std::string_view kLabel("Exif\0\0", 6);
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kEntryBytes = 12;
  if (exif.starts_with(kLabel)) exif.remove_prefix(kLabel.size());
  // A TIFF header points to a count of entries, each a tag, a type, a count and a value.
  const auto field = [exif](uint64_t at, uint64_t count) -> uint64_t {
    if (at + count > exif.size()) return 0;
    return exif.front() == 'M' ? big_endian(exif.substr(at, count))
                               : little_endian(exif.substr(at, count));
  };
  const uint64_t start = field(4, 4);
  for (uint64_t i = 0; i < field(start, 2); ++i) {
    const uint64_t entry = start + 2 + i * kEntryBytes;
    if (field(entry, 2) != kOrientationTag) continue;
    const uint64_t value = field(entry + 8, field(entry + 2, 2) == 4 ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

Image turn_upright(Image stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposes = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image upright = stored.blank(transposes ? Size{.width = stored.height, .height = stored.width}
                                          : stored.size());
  upright.orientation = orientation;
  const ptrdiff_t step = stored.pixel_bytes();
  uint8_t* out = upright.row(0);
  for (int y = 0; y < upright.height; ++y) {
    for (int x = 0; x < upright.width; ++x) {
      const int column = transposes ? y : x;
      const int row = transposes ? x : y;
      const ptrdiff_t from = from_right ? stored.width - 1 - column : column;
      out = std::copy_n(stored.row(from_bottom ? stored.height - 1 - row : row) + from * step, step,
                        out);
    }
  }
  return upright;
}

}  // namespace cairn
