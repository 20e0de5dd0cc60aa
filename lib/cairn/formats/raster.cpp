#include "cairn/formats/raster.h"

#include <c10/util/Half.h>

#include <cmath>
#include <cstring>
#include <map>

#include "cairn/formats/levels.h"

namespace cairn {
namespace {

template <class Value>
float stored_as(const uint8_t* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof value);
  return static_cast<float>(value);
}

Image without_last_channel(const Image& image) {
  Image rest(image.width, image.height, image.channels - 1);
  auto out = rest.levels.begin();
  for (auto in = image.levels.begin(); in != image.levels.end(); in += image.channels) {
    out = std::copy_n(in, rest.channels, out);
  }
  rest.was_deep = image.was_deep;
  rest.orientation = image.orientation;
  return rest;
}

}  // namespace

ValueReader reader_of_values(char kind, int64_t bits) {
  static const std::map<std::pair<char, int64_t>, ValueReader> kReaders{
      {{'f', 16}, stored_as<c10::Half>}, {{'f', 32}, stored_as<float>},
      {{'f', 64}, stored_as<double>},    {{'i', 8}, stored_as<int8_t>},
      {{'i', 16}, stored_as<int16_t>},   {{'i', 32}, stored_as<int32_t>},
      {{'i', 64}, stored_as<int64_t>},   {{'u', 8}, stored_as<uint8_t>},
      {{'u', 16}, stored_as<uint16_t>},  {{'u', 32}, stored_as<uint32_t>},
      {{'u', 64}, stored_as<uint64_t>}};
  const auto found = kReaders.find({kind, bits});
  return found == kReaders.end() ? nullptr : found->second;
}

double usual_white(char kind, int64_t bits) {
  if (kind == 'f') return 1;
  return kind == 'u' && bits == 16 ? UINT16_MAX : UINT8_MAX;
}

bool Raster::has_transparency() const {
  if (!has_alpha) return false;
  const auto step = static_cast<size_t>(values.channels);
  int64_t extremes = 0;
  bool varies = false;
  for (size_t at = step - 1; at < values.levels.size(); at += step) {
    extremes += values.levels[at] == 0 || values.levels[at] == white ? 1 : 0;
    varies = varies || values.levels[at] != values.levels[step - 1];
  }
  return !varies || 2 * extremes >= values.size().area();
}

Raster raster_of(const Image& rgb) {
  Raster raster{.values = Image(rgb.width, rgb.height, Image::kChannels)};
  std::ranges::copy(rgb.pixels, raster.values.levels.begin());
  raster.values.orientation = rgb.orientation;
  return raster;
}

Raster decode_raster(std::string_view bytes, ChannelHint channels) {
  if (bytes.starts_with("\x89PNG")) return decode_png_raster(bytes);
  if (bytes.starts_with("II") || bytes.starts_with("MM")) {
    return decode_tiff_raster(bytes, channels);
  }
  return is_npy(bytes) ? decode_npy(bytes, channels) : raster_of(decode_image(bytes));
}

Image to_bytes(const Raster& raster, WhiteLevel white) {
  const Image values = to_levels(raster.values, Image::kChannels);
  Image image(values.width, values.height);
  std::ranges::transform(values.levels, image.pixels.begin(), LevelScale(raster.white_for(white)));
  image.was_deep = raster.values.was_deep;
  return image;
}

Image to_levels(Image image, int64_t channels) {
  if (!image.has_levels()) {
    image = raster_of(image).values;
    for (float& level : image.levels) level /= UINT8_MAX;
  }
  if (image.channels == channels) return image;
  if (image.channels * channels != Image::kChannels) {
    fail("it has ", counted(image.channels, "channel"), ", but the run takes ", channels,
         "; see data.channels");
  }
  Image other(image.width, image.height, channels);
  other.is_prepared = image.is_prepared;
  other.was_deep = image.was_deep;
  other.orientation = image.orientation;
  for (size_t pixel = 0; std::cmp_less(pixel, image.size().area()); ++pixel) {
    if (channels == 1) {
      // ITU-R 601, in a form that leaves grey as it is.
      const float* rgb = &image.levels[Image::kChannels * pixel];
      other.levels[pixel] = rgb[1] + 0.299F * (rgb[0] - rgb[1]) + 0.114F * (rgb[2] - rgb[1]);
    } else {
      std::fill_n(&other.levels[Image::kChannels * pixel], channels, image.levels[pixel]);
    }
  }
  return other;
}

Image decode_levels(std::string_view bytes, int64_t channels, WhiteLevel white) {
  Raster raster = decode_raster(bytes, channels);
  Image& values = raster.values;
  const bool drops_alpha = raster.has_alpha && values.channels != channels &&
                           (bytes.starts_with("\x89PNG") || raster.has_transparency());
  if (!raster.palette.empty() || (drops_alpha && !values.was_deep)) {
    return to_levels(decode_image(bytes), channels);
  }
  if (drops_alpha) values = without_last_channel(values);
  const auto scale = static_cast<float>(raster.white_for(white));
  for (float& level : values.levels) {
    level /= scale;
    if (!std::isfinite(level)) fail("it has the value ", level, "; fill such gaps with a number");
  }
  return to_levels(std::move(values), channels);
}

}  // namespace cairn
