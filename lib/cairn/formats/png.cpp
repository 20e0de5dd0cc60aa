#include <png.h>

#include <csetjmp>
#include <cstring>

#include <cmath>
#include "cairn/core/error.h"
#include "cairn/formats/levels.h"
#include "cairn/formats/raster.h"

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
    read(/*as_rgb=*/true);
    return turn_upright(take_image(white), orientation());
  }

  Raster decode_raster() {
    read(/*as_rgb=*/false);
    Raster raster{
        .values = Image(png_get_image_width(codec_, info_), png_get_image_height(codec_, info_),
                        png_get_channels(codec_, info_)),
        .white = std::exp2(stored_bits_) - 1,
        .has_alpha = (png_get_color_type(codec_, info_) & PNG_COLOR_MASK_ALPHA) != 0};
    const bool is_deep = raster.values.was_deep = stored_bits_ == 16;
    for (size_t i = 0; float& level : raster.values.levels) {
      level = static_cast<float>(is_deep ? 256 * values_[2 * i] + values_[2 * i + 1] : values_[i]);
      ++i;
    }
    png_colorp colours = nullptr;
    int count = 0;
    if (png_get_color_type(codec_, info_) == PNG_COLOR_TYPE_PALETTE) {
      png_get_PLTE(codec_, info_, &colours, &count);
    }
    for (const png_color& one : std::span(colours, static_cast<size_t>(count))) {
      raster.palette.push_back(uint32_t{one.red} << 16U | uint32_t{one.green} << 8U | one.blue);
    }
    raster.values = turn_upright(std::move(raster.values), orientation());
    return raster;
  }

 private:
  void read(bool as_rgb) {
    if (info_ == nullptr) throw std::bad_alloc();
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): libpng's only way to report an error
    if (setjmp(png_jmpbuf(codec_)) != 0) fail(message_);
    read_values(as_rgb);
  }

  int orientation() const {
    png_bytep exif = nullptr;
    png_uint_32 length = 0;
    png_get_eXIf_1(codec_, info_, &length, &exif);
    return exif_orientation({reinterpret_cast<const char*>(exif), length});
  }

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
  void read_values(bool as_rgb) {
    png_set_read_fn(codec_, this, supply);
    // These are compressed, and the pixels do not depend on them.
    png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_NEVER,
                                reinterpret_cast<png_const_bytep>("zTXt\0iTXt\0iCCP"), 3);
    png_read_info(codec_, info_);
    const png_uint_32 height = png_get_image_height(codec_, info_);
    Image::check_size(png_get_image_width(codec_, info_), height);
    stored_bits_ = png_get_bit_depth(codec_, info_);
    if (as_rgb) {
      png_set_expand(codec_);
      png_set_gray_to_rgb(codec_);
    } else {
      png_set_packing(codec_);
    }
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
  std::vector<uint8_t> values_;  ///< Of one or two bytes each.
  int stored_bits_ = 0;
  png_structp codec_;
  png_infop info_;
};

std::string write_png(Size size, png_uint_32 format, const void* values,
                      const Image* palette = nullptr) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = static_cast<png_uint_32>(size.width);
  png.height = static_cast<png_uint_32>(size.height);
  png.format = format;
  png.colormap_entries = palette == nullptr ? 0 : static_cast<png_uint_32>(palette->width);
  png_alloc_size_t length = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(length, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &length, 0, values, 0,
                                palette == nullptr ? nullptr : palette->row(0)) == 0) {
    fail("cannot encode a PNG: ", std::data(png.message));
  }
  bytes.resize(length);
  return bytes;
}

}  // namespace

Image decode_png(std::string_view bytes, WhiteLevel white) {
  return PngDecoder(bytes).decode(white);
}

Raster decode_png_raster(std::string_view bytes) {
  return PngDecoder(bytes).decode_raster();
}

std::string encode_png(const Image& image) {
  return write_png(image.size(), PNG_FORMAT_RGB, image.pixels.data());
}

std::string encode_png(const Mask& mask, const Image& palette) {
  if (palette.width > UINT8_MAX + 1) {
    return write_png(mask.size, PNG_FORMAT_LINEAR_Y, mask.classes.data());
  }
  const std::vector<uint8_t> indices(mask.classes.begin(), mask.classes.end());
  return write_png(mask.size, PNG_FORMAT_RGB_COLORMAP, indices.data(), &palette);
}

}  // namespace cairn
