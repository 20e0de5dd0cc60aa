#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <algorithm>
#include <utility>
#include "cairn/core/file_system.h"

namespace cairn {

/// A part of an image, in pixels.
struct Rectangle {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
};

/// A width and a height, in pixels.
struct Size {
  int longer() const { return std::max(width, height); }
  int64_t area() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;

  int width = 0;
  int height = 0;
};

/// Prints as "320x240".
std::ostream& operator<<(std::ostream& out, const Size& size);

/// An image that owns its values, which are stored row by row without padding. They are eight-bit
/// RGB `pixels`, unless the run has `data.float_levels`: then they are `levels`.
struct Image {
  static constexpr int kChannels = 3;
  static constexpr int64_t kMostPixels = 128'000'000;
  static constexpr int64_t kMostChannels = 1024;
  static constexpr int64_t kMostLevels = 512'000'000;

  Image() = default;
  /// Makes a black image. It throws, before allocating, if that would have over `kMostPixels`.
  Image(int64_t columns, int64_t rows);
  /// Makes one of levels, with that many channels.
  Image(int64_t columns, int64_t rows, int64_t depth);
  /// Returns a black image of that size with the same kind of values.
  Image blank(Size size) const;

  /// Throws for a size that the constructor would not accept.
  static void check_size(int64_t columns, int64_t rows);

  bool has_levels() const { return !levels.empty(); }
  Size size() const { return {.width = width, .height = height}; }
  Rectangle whole() const { return {.width = width, .height = height}; }

  // These see either kind of values as bytes.
  ptrdiff_t pixel_bytes() const {
    return has_levels() ? channels * ptrdiff_t{sizeof(float)} : kChannels;
  }
  size_t row_bytes() const { return static_cast<size_t>(width * pixel_bytes()); }
  uint8_t* row(int y) { return const_cast<uint8_t*>(std::as_const(*this).row(y)); }
  const uint8_t* row(int y) const {
    const auto* first =
        has_levels() ? reinterpret_cast<const uint8_t*>(levels.data()) : pixels.data();
    return first + static_cast<size_t>(y) * row_bytes();
  }
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(row(0)), row_bytes() * static_cast<size_t>(height)};
  }

  int width = 0;
  int height = 0;
  int channels = kChannels;
  std::vector<uint8_t> pixels;
  /// 1 stands for white, but a level may be any finite number.
  std::vector<float> levels;

  /// Whether Python has made the levels ready for the model.
  bool is_prepared = false;
  /// For the checks on data: whether the file had more than eight bits a channel.
  bool was_deep = false;
  /// Whether the file had a further channel that was dropped, and that is no transparency.
  bool has_lost_band = false;
  /// The EXIF orientation by which it was turned upright.
  int orientation = 1;
};

/// A class for each pixel of an image, row by row.
struct Mask {
  static constexpr int16_t kIgnored = -1;
  static constexpr int64_t kMostClasses = 1024;

  Mask() = default;
  /// All of its pixels are ignored.
  explicit Mask(Size extent)
      : size(extent), classes(static_cast<size_t>(extent.area()), kIgnored) {}

  int16_t* row(int y) { return classes.data() + ptrdiff_t{y} * size.width; }
  const int16_t* row(int y) const { return classes.data() + ptrdiff_t{y} * size.width; }

  Size size;
  std::vector<int16_t> classes;
};

/// Which part of an image is wanted, so that the rest need not be decoded.
struct CropRequest {
  /// Called once, with the size of the upright image.
  std::function<Rectangle(int width, int height)> choose;
  /// The crop may be scaled down, as long as both sides stay this long.
  int least_side = 0;
};

/// A decoded part of an image. `crop` is the requested part, within `image`, which may have more
/// around it.
struct Excerpt {
  Excerpt(Image pixels, Rectangle part) : image(std::move(pixels)), crop(part) {}
  Excerpt(Image whole, const CropRequest& request)
      : image(std::move(whole)), crop(request.choose(image.width, image.height)) {}

  Image image;
  Rectangle crop;
};

/// The file is no image that can be decoded, or its labels are wrong. That will be so each time,
/// unlike a failure to read it.
class BadImage : public Error {
 public:
  explicit BadImage(const std::string& message) : Error(ExitCode::kBadInput, message) {}
  BadImage(const Path& path, const std::string& problem)
      : BadImage(cat("cannot decode ", path, ": ", problem)) {}
};

/// The image may be sound, but its labels are wrong.
class BadLabels : public BadImage {
 public:
  using BadImage::BadImage;
};

/// The value that stands for white in a file of more than eight bits a channel. By default it is 1
/// for floats, 65535 for unsigned 16-bit integers, and otherwise 255.
using WhiteLevel = std::optional<double>;

// Each of these gives 8-bit RGB, and turns the image upright as its EXIF data says. Alpha is
// dropped, unless the picture is in the alpha channel alone.
Image decode_jpeg(std::string_view bytes);
/// The JPEG decoder's name and version. JPEG is the one format here whose pixels may depend on it.
std::string jpeg_library();
Image decode_png(std::string_view bytes, WhiteLevel white = {});
Image decode_webp(std::string_view bytes);
Image decode_bmp(std::string_view bytes);
Image decode_tiff(std::string_view bytes, WhiteLevel white = {});

/// Decodes a JPEG, PNG, WebP, BMP, TIFF or .npy file, which it recognises by its contents.
Image decode_image(std::string_view bytes, WhiteLevel white = {});

/// Does what `decode_image` does for a part of the image, which takes less time for most JPEG
/// files.
Excerpt decode_excerpt(std::string_view bytes, const CropRequest& request, WhiteLevel white = {});

/// Returns the bytes of an image file. It throws `BadImage` for one that is too large.
std::string read_image_file(FileSystem& files, const Path& path);

/// Reads and decodes an image file. It throws `BadImage` for a file that it cannot decode. Like all
/// the functions here, it is safe from any thread.
Image read_image(FileSystem& files, const Path& path, WhiteLevel white = {});

/// Returns what `decode` does. It turns an `Error` into a `BadImage` that names the file.
template <class Decode>
auto decode_file(const Path& path, const Decode& decode) {
  try {
    return decode();
  } catch (const Error& error) {
    throw BadImage(path, error.what());
  }
}

/// Decodes a part of a JPEG file that is in memory.
Excerpt decode_jpeg_excerpt(std::string_view bytes, const CropRequest& request);

/// Returns the bytes of a PNG file.
std::string encode_png(const Image& image);
/// The same for a mask whose pixels all have a class. Up to 256 classes are indices into that
/// palette, and more are 16-bit grey.
std::string encode_png(const Mask& mask, const Image& palette);

/// Returns the orientation in a block of EXIF data. It is from 1, which is upright and the default,
/// to 8.
int exif_orientation(std::string_view exif);
/// Returns the image as it is meant to be seen, given its EXIF orientation.
Image turn_upright(Image stored, int orientation);

}  // namespace cairn
