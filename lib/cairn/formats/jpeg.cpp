// clang-format off
#include <cstdio>  // jpeglib.h needs it first.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <csetjmp>

#include "cairn/core/error.h"
#include "cairn/formats/image.h"

namespace cairn {
namespace {

class JpegDecoder {
 public:
  JpegDecoder() {
    codec_.err = jpeg_std_error(&errors_);
    codec_.client_data = this;
    errors_.error_exit = escape;
    errors_.emit_message = [](j_common_ptr codec, int /*level*/) {
      // libjpeg would fill the rest with grey. Its other warnings are common in good photographs.
      if (codec->err->msg_code == JWRN_JPEG_EOF) escape(codec);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&codec_); }

  Image decode(std::string_view bytes) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): libjpeg's only way to report an error
    if (setjmp(on_error_) != 0) fail(message_.data());
    read_pixels(bytes);
    return turn_upright(std::move(image_), orientation());
  }

 private:
  [[noreturn]] static void escape(j_common_ptr codec) {
    auto* self = static_cast<JpegDecoder*>(codec->client_data);
    codec->err->format_message(codec, self->message_.data());
    std::longjmp(self->on_error_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  /// An error jumps out of this, so it keeps no local with a destructor.
  void read_pixels(std::string_view bytes) {
    jpeg_create_decompress(&codec_);
    jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&codec_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&codec_, TRUE);
    image_ = Image(codec_.image_width, codec_.image_height);
    const bool is_cmyk = codec_.num_components == 4;
    codec_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    if (is_cmyk) inks_.resize(size_t{4} * codec_.image_width);
    jpeg_start_decompress(&codec_);
    for (int y = 0; y < image_.height; ++y) {
      JSAMPROW row = is_cmyk ? inks_.data() : image_.row(y);
      jpeg_read_scanlines(&codec_, &row, 1);
      if (is_cmyk) inks_to_rgb(image_.row(y));
    }
  }

  int orientation() const {
    for (const auto* marker = codec_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif")) return exif_orientation(data);
    }
    return 1;
  }

  /// The inks are stored inverted, as Adobe's programs write them: 255 is bare paper.
  void inks_to_rgb(uint8_t* rgb) const {
    for (size_t pixel = 0; pixel < inks_.size(); pixel += 4) {
      for (size_t ink = 0; ink < 3; ++ink) {
        *rgb++ = static_cast<uint8_t>((inks_[pixel + ink] * inks_[pixel + 3] + 127) / 255);
      }
    }
  }

  jpeg_decompress_struct codec_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  Image image_;
  std::vector<uint8_t> inks_;
};

}  // namespace

Image decode_jpeg(std::string_view bytes) {
  return JpegDecoder().decode(bytes);
}

}  // namespace cairn
