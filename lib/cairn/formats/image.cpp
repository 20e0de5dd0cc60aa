#include "cairn/formats/image.h"

#include "cairn/core/error.h"
#include "cairn/formats/raster.h"

namespace cairn {

void Image::check_size(int64_t columns, int64_t rows) {
  if (columns < 1 || rows < 1 || columns > kMostPixels / rows) {
    fail("it has ", columns, "x", rows, " pixels, and the limit is ", kMostPixels / 1'000'000,
         " million");
  }
}

Image::Image(int64_t columns, int64_t rows) {
  check_size(columns, rows);
  width = static_cast<int>(columns);
  height = static_cast<int>(rows);
  pixels.resize(row_bytes() * static_cast<size_t>(height));
}

Image::Image(int64_t columns, int64_t rows, int64_t depth) {
  check_size(columns, rows);
  if (depth < 1 || depth > kMostChannels || columns * rows * depth > kMostLevels) {
    fail("it has ", depth, " channels of ", columns, "x", rows, " pixels, and the limits are ",
         kMostChannels, " channels and ", kMostLevels / 1'000'000, " million values");
  }
  width = static_cast<int>(columns);
  height = static_cast<int>(rows);
  channels = static_cast<int>(depth);
  levels.resize(static_cast<size_t>(columns * rows * depth));
}

Image Image::blank(Size size) const {
  Image made =
      has_levels() ? Image(size.width, size.height, channels) : Image(size.width, size.height);
  made.is_prepared = is_prepared;
  made.was_deep = was_deep;
  made.has_lost_band = has_lost_band;
  return made;
}

std::ostream& operator<<(std::ostream& out, const Size& size) {
  return out << size.width << 'x' << size.height;
}

Image decode_image(std::string_view bytes, WhiteLevel white) {
  if (bytes.starts_with("\xff\xd8")) return decode_jpeg(bytes);
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes, white);
  if (bytes.starts_with("RIFF") && bytes.find("WEBP") == 8) return decode_webp(bytes);
  if (bytes.starts_with("BM")) return decode_bmp(bytes);
  if (bytes.starts_with("II") || bytes.starts_with("MM")) return decode_tiff(bytes, white);
  if (is_npy(bytes)) return to_bytes(decode_npy(bytes, {}), white);
  fail(bytes.empty() ? "the file is empty" : "it is neither JPEG, PNG, WebP, BMP, TIFF nor .npy");
}

Excerpt decode_excerpt(std::string_view bytes, const CropRequest& request, WhiteLevel white) {
  return bytes.starts_with("\xff\xd8") ? decode_jpeg_excerpt(bytes, request)
                                       : Excerpt(decode_image(bytes, white), request);
}

std::string read_image_file(FileSystem& files, const Path& path) {
  constexpr uint64_t kMaxImageBytes = uint64_t{512} << 20U;
  const auto file = files.open(path);
  if (file->size() > kMaxImageBytes) {
    throw BadImage(path, cat("it is over the limit of ", format_bytes(kMaxImageBytes)));
  }
  return read_start(*file, kMaxImageBytes);
}

Image read_image(FileSystem& files, const Path& path, WhiteLevel white) {
  const std::string bytes = read_image_file(files, path);
  return decode_file(path, [&] { return decode_image(bytes, white); });
}

}  // namespace cairn
