#include <c10/util/Half.h>
#include <tiffio.h>

#include <array>
#include <cstring>
#include <utility>

#include "cairn/formats/levels.h"

namespace cairn {
namespace {

template <class Value>
float stored_as(const uint8_t* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof value);
  return static_cast<float>(value);
}

using ValueReader = float (*)(const uint8_t*);

/// Returns null for a kind of value that only libtiff's own conversion to RGBA may know.
ValueReader reader_of_values(uint16_t format, uint16_t bits) {
  const bool is_signed = format == SAMPLEFORMAT_INT;
  if (format == SAMPLEFORMAT_IEEEFP) {
    if (bits == 16) return stored_as<c10::Half>;
    if (bits == 32) return stored_as<float>;
    if (bits == 64) return stored_as<double>;
  } else if (is_signed || format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID) {
    if (bits == 8) return is_signed ? stored_as<int8_t> : stored_as<uint8_t>;
    if (bits == 16) return is_signed ? stored_as<int16_t> : stored_as<uint16_t>;
    if (bits == 32) return is_signed ? stored_as<int32_t> : stored_as<uint32_t>;
  }
  return nullptr;
}

class TiffDecoder {
 public:
  explicit TiffDecoder(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), most_bytes());
    tiff_.reset(TIFFClientOpenExt(
        "the file", "rm", this, supply, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; },
        seek, [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return of(self).bytes_.size(); }, nullptr, nullptr,
        options.get()));
    require(tiff_ != nullptr);
  }

  Image decode(WhiteLevel white) {
    require_one_page();
    width_ = field<uint32_t>(TIFFTAG_IMAGEWIDTH);
    height_ = field<uint32_t>(TIFFTAG_IMAGELENGTH);
    Image::check_size(width_, height_);
    if (int64_t{4} * width_ * height_ > most_bytes()) {
      fail("it claims ", width_, "x", height_, " pixels, which is too many for so small a file");
    }
    const auto kind = field<uint16_t>(TIFFTAG_PHOTOMETRIC);
    const auto bits = field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const auto orientation = field<uint16_t>(TIFFTAG_ORIENTATION);
    const ValueReader read = reader_of_values(field<uint16_t>(TIFFTAG_SAMPLEFORMAT), bits);
    rgba_.resize(size_t{4} * width_ * height_, UINT8_MAX);
    if (read != nullptr && kind <= PHOTOMETRIC_RGB) {
      read_values(read, kind, bits, white);
    } else {
      // With the file's own orientation, the rows come as they are stored.
      require(TIFFReadRGBAImageOriented(tiff_.get(), width_, height_,
                                        reinterpret_cast<uint32_t*>(rgba_.data()), orientation,
                                        /*stop_on_error=*/1) != 0);
    }
    Image image = without_alpha(width_, height_, rgba_);
    image.was_deep = bits > 8;
    image.has_lost_band = has_further_band();
    return turn_upright(std::move(image), orientation >= 1 && orientation <= 8 ? orientation : 1);
  }

 private:
  /// Many programs mark a band such as infrared as alpha, so its values must tell. Real
  /// transparency is mostly all or nothing.
  bool has_further_band() const {
    size_t extremes = 0;
    bool varies = false;
    for (size_t at = 3; at < rgba_.size(); at += 4) {
      extremes += rgba_[at] == 0 || rgba_[at] == UINT8_MAX ? 1 : 0;
      varies = varies || rgba_[at] != rgba_[3];
    }
    return varies && 2 * extremes < rgba_.size() / 4;
  }

  /// A file of a few bytes can claim any size, and would take that memory before it proves damaged.
  tmsize_t most_bytes() const {
    return std::min(tmsize_t{500} << 20, (tmsize_t{32} << 20) + 20'000 * std::ssize(bytes_));
  }

  static TiffDecoder& of(void* self) { return *static_cast<TiffDecoder*>(self); }

  [[gnu::format(printf, 4, 0)]] static int keep_error(TIFF* /*tiff*/, void* self,
                                                      const char* /*module*/, const char* format,
                                                      va_list values) {
    std::array<char, 200> text{};
    if (::vsnprintf(text.data(), text.size(), format, values) > 0) of(self).error_ = text.data();
    return 1;
  }

  static tmsize_t supply(thandle_t handle, void* into, tmsize_t wanted) {
    TiffDecoder& self = of(handle);
    const size_t count = self.bytes_.copy(static_cast<char*>(into), static_cast<size_t>(wanted),
                                          std::min(self.offset_, self.bytes_.size()));
    self.offset_ += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    TiffDecoder& self = of(handle);
    if (whence == SEEK_END) self.offset_ = self.bytes_.size();
    return self.offset_ = offset + (whence == SEEK_SET ? 0 : self.offset_);
  }

  void require(bool has_worked) const {
    if (!has_worked) fail(error_);
  }

  template <class Value>
  Value field(uint32_t tag) const {
    Value value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  /// Thumbnails and the levels of a pyramid are no pages.
  void require_one_page() {
    constexpr int kMaxLevels = 64;
    if (TIFFLastDirectory(tiff_.get()) != 0) return;
    for (int level = 0; TIFFReadDirectory(tiff_.get()) != 0; ++level) {
      if (field<uint32_t>(TIFFTAG_SUBFILETYPE) % 2 == 0 || level == kMaxLevels) {
        fail("it has several pages; save each as a file of its own");
      }
    }
    require(TIFFSetDirectory(tiff_.get(), 0) != 0);
  }

  /// Reads grey or RGB, perhaps with alpha, from strips or tiles.
  void read_values(ValueReader read, uint16_t kind, uint16_t bits, WhiteLevel white) {
    const size_t colours = kind == PHOTOMETRIC_RGB ? 3 : 1;
    const size_t channels = field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    if (channels != colours && channels != colours + 1) {
      fail("it has ", channels, " channels; save it as grey or RGB");
    }
    const auto format = field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
    double usual = bits == 16 && format != SAMPLEFORMAT_INT ? UINT16_MAX : UINT8_MAX;
    if (format == SAMPLEFORMAT_IEEEFP) usual = 1;
    const LevelScale colour(bits > 8 ? white.value_or(usual) : usual);
    const LevelScale alpha(usual);
    const uint8_t inversion = kind == PHOTOMETRIC_MINISWHITE ? UINT8_MAX : 0;
    for_each_value(channels, bits / 8U, [&](size_t pixel, size_t channel, const uint8_t* bytes) {
      const float value = read(bytes);
      uint8_t* const out = &rgba_[4 * pixel];
      if (channel == colours) {
        out[3] = alpha(value);
      } else {
        std::fill_n(out + channel, 4 - colours, colour(value) ^ inversion);
      }
    });
  }

  template <class Store>
  void for_each_value(size_t channels, size_t value_bytes, const Store& store) {
    TIFF* const tiff = tiff_.get();
    const bool is_tiled = TIFFIsTiled(tiff) != 0;
    const size_t across = is_tiled ? field<uint32_t>(TIFFTAG_TILEWIDTH) : width_;
    const size_t down = field<uint32_t>(is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
    const size_t together =
        field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : channels;
    const tmsize_t piece_bytes = is_tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff);
    // A thin image in wide tiles would take far longer than its pixels need.
    if (piece_bytes < 1 || piece_bytes > most_bytes() || across == 0 || down == 0 ||
        (is_tiled && (across > width_ + 4096 || down > height_ + 4096))) {
      fail("its strips or tiles are damaged or too large");
    }
    std::vector<uint8_t> piece(static_cast<size_t>(piece_bytes));
    const auto read_piece = is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    const size_t in_row = (width_ + across - 1) / across;
    const size_t in_plane = in_row * ((height_ + down - 1) / down);
    for (size_t number = 0; number < in_plane * channels / together; ++number) {
      const size_t top = number % in_plane / in_row * down;
      const size_t left = number % in_row * across;
      const size_t rows = std::min(down, height_ - top);
      const tmsize_t got =
          read_piece(tiff, static_cast<uint32_t>(number), piece.data(), piece_bytes);
      require(std::cmp_greater_equal(got, rows * across * together * value_bytes));
      for (size_t y = 0; y < rows; ++y) {
        for (size_t i = 0; i < std::min(across, width_ - left) * together; ++i) {
          store((top + y) * width_ + left + i / together, number / in_plane + i % together,
                &piece[(y * across * together + i) * value_bytes]);
        }
      }
    }
  }

  std::string_view bytes_;
  size_t offset_ = 0;
  std::string error_ = "the file is cut short or damaged";
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
  uint32_t width_ = 0;
  uint32_t height_ = 0;
  std::vector<uint8_t> rgba_;
};

}  // namespace

Image decode_tiff(std::string_view bytes, WhiteLevel white) {
  return TiffDecoder(bytes).decode(white);
}

}  // namespace cairn
