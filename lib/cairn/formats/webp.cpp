#include <webp/decode.h>

#include "cairn/formats/bytes.h"
#include "cairn/formats/levels.h"

namespace cairn {
namespace {

/// After its header, the file is chunks of a name, a length, and contents padded to an even length.
std::string_view webp_exif(std::string_view bytes) {
  for (size_t at = 12; at + 8 <= bytes.size();) {
    const uint64_t length = little_endian(bytes.substr(at + 4, 4));
    if (bytes.substr(at, 4) == "EXIF") return bytes.substr(at + 8, length);
    at += 8 + length + length % 2;
  }
  return {};
}

}  // namespace

Image decode_webp(std::string_view bytes) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(data, bytes.size(), &features) != VP8_STATUS_OK) {
    fail("its header is damaged");
  }
  if (features.has_animation != 0) fail("it is an animation");
  Image::check_size(features.width, features.height);
  const bool has_alpha = features.has_alpha != 0;
  const int row_bytes = features.width * (Image::kChannels + (has_alpha ? 1 : 0));
  Image image;
  image.width = features.width;
  image.height = features.height;
  image.pixels.resize(static_cast<size_t>(row_bytes) * static_cast<size_t>(image.height));
  if ((has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto)(
          data, bytes.size(), image.pixels.data(), image.pixels.size(), row_bytes) == nullptr) {
    fail("the file is cut short or damaged");
  }
  if (has_alpha) image = without_alpha(image.width, image.height, image.pixels);
  return turn_upright(std::move(image), exif_orientation(webp_exif(bytes)));
}

}  // namespace cairn
