#include "cairn/formats/image.h"

#include "cairn/core/error.h"

namespace cairn {

Image::Image(int64_t columns, int64_t rows) {
  if (columns < 1 || rows < 1 || columns > kMostPixels / rows) {
    fail("it has ", columns, "x", rows, " pixels, and the limit is ", kMostPixels / 1'000'000,
         " million");
  }
  width = static_cast<int>(columns);
  height = static_cast<int>(rows);
  pixels.resize(row_bytes() * static_cast<size_t>(height));
}

Image read_image(FileSystem& files, const Path& path) {
  constexpr uint64_t kLargestImageFile = uint64_t{512} << 20U;
  const std::string bytes = read_file(files, path, kLargestImageFile);
  try {
    if (bytes.starts_with("\xff\xd8")) return decode_jpeg(bytes);
    if (bytes.starts_with("\x89PNG")) return decode_png(bytes);
    fail(bytes.empty() ? "the file is empty" : "it is neither JPEG nor PNG");
  } catch (const Error& error) {
    refuse("cannot decode ", path, ": ", error.what());
  }
}

}  // namespace cairn
