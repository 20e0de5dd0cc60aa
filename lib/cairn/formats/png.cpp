#include <png.h>

#include <csetjmp>
#include <cstring>

#include "cairn/core/error.h"
#include "cairn/formats/levels.h"

namespace cairn {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : unread_(bytes),
        codec_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, escape, ignore_warning)),
        info_(png_create_info_struct(codec_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&codec_, &info_, nullptr); }

  Image decode(WhiteLevel white) {
    if (info_ == nullptr) throw std::bad_alloc();
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): libpng's only way to report an error
    if (setjmp(png_jmpbuf(codec_)) != 0) fail(message_);
    read_values();
    png_bytep exif = nullptr;
    png_uint_32 length = 0;
    png_get_eXIf_1(codec_, info_, &length, &exif);
    return turn_upright(take_image(white),
                        exif_orientation({reinterpret_cast<const char*>(exif), length}));
  }

 private:
  [[noreturn]] static void escape(png_structp codec, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(codec))->message_ = message;
    png_longjmp(codec, 1);
  }

  static void ignore_warning(png_structp /*codec*/, png_const_charp /*message*/) {}

  static void supply(png_structp codec, png_bytep into, size_t length) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(codec))->unread_;
    if (length > unread.size()) png_error(codec, "the file is cut short");
    std::memcpy(into, unread.data(), length);
    unread.remove_prefix(length);
  }

  /// An error jumps out of this, so it keeps no local with a destructor.
  void read_values() {
    png_set_read_fn(codec_, this, supply);
    // These are compressed, and the pixels do not depend on them.
    png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_NEVER,
                                reinterpret_cast<png_const_bytep>("zTXt\0iTXt\0iCCP"), 3);
    png_read_info(codec_, info_);
    const png_uint_32 height = png_get_image_height(codec_, info_);
    Image::check_size(png_get_image_width(codec_, info_), height);
    png_set_expand(codec_);
    png_set_gray_to_rgb(codec_);
    const int passes = png_set_interlace_handling(codec_);
    png_read_update_info(codec_, info_);
    const size_t row_bytes = png_get_rowbytes(codec_, info_);
    values_.resize(row_bytes * height);
    for (int pass = 0; pass < passes; ++pass) {
      for (size_t y = 0; y < height; ++y) png_read_row(codec_, &values_[y * row_bytes], nullptr);
    }
  }

  Image take_image(WhiteLevel white) {
    const size_t channels = png_get_channels(codec_, info_);
    const bool is_deep = png_get_bit_depth(codec_, info_) == 16;
    if (is_deep) {
      const LevelScale colour(white.value_or(UINT16_MAX));
      const LevelScale alpha(UINT16_MAX);
      for (size_t i = 0; i < values_.size() / 2; ++i) {
        const auto value = static_cast<float>(256 * values_[2 * i] + values_[2 * i + 1]);
        values_[i] = i % channels == Image::kChannels ? alpha(value) : colour(value);
      }
      values_.resize(values_.size() / 2);
    }
    Image image;
    image.width = static_cast<int>(png_get_image_width(codec_, info_));
    image.height = static_cast<int>(png_get_image_height(codec_, info_));
    if (channels == Image::kChannels) {
      image.pixels = std::move(values_);
    } else {
      image = without_alpha(image.width, image.height, values_);
    }
    image.was_deep = is_deep;
    return image;
  }

  std::string_view unread_;
  std::string message_;
  std::vector<uint8_t> values_;  ///< RGB or RGBA, of one or two bytes each.
  png_structp codec_;
  png_infop info_;
};

}  // namespace

Image decode_png(std::string_view bytes, WhiteLevel white) {
  return PngDecoder(bytes).decode(white);
}

std::string encode_png(const Image& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = static_cast<png_uint_32>(image.width);
  png.height = static_cast<png_uint_32>(image.height);
  png.format = PNG_FORMAT_RGB;
  png_alloc_size_t length = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(length, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &length, 0, image.pixels.data(), 0, nullptr) ==
      0) {
    fail("cannot encode a PNG: ", std::data(png.message));
  }
  bytes.resize(length);
  return bytes;
}

}  // namespace cairn
