#include <tiffio.h>

#include <array>
#include <cstring>
#include <utility>

#include "cairn/formats/levels.h"
#include "cairn/formats/raster.h"

namespace cairn {
namespace {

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
    require_pages(count_pages(), 1);
    read_size();
    const auto kind = field<uint16_t>(TIFFTAG_PHOTOMETRIC);
    const auto bits = field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const auto orientation = field<uint16_t>(TIFFTAG_ORIENTATION);
    const ValueReader read = reader_of_values(kind_of_values(), bits);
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
    return upright(std::move(image));
  }

  /// Several pages are taken for channels only if there are as many as the hint says.
  Raster decode_raster(ChannelHint hint) {
    const int64_t pages = count_pages();
    read_size();
    const auto kind = field<uint16_t>(TIFFTAG_PHOTOMETRIC);
    const auto bits = field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const size_t channels = field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    const ValueReader read = reader_of_values(kind_of_values(), bits);
    if (read == nullptr || kind > PHOTOMETRIC_PALETTE) return raster_of(decode({}));
    require_pages(pages, channels == 1 && hint == pages ? pages : 1);
    const size_t depth = channels * static_cast<size_t>(pages);
    if (std::cmp_greater(sizeof(float) * depth * width_ * height_, most_bytes())) {
      fail("its values would take over ", format_bytes(most_bytes()));
    }
    Raster raster{.values = Image(width_, height_, static_cast<int64_t>(depth)),
                  .white = usual_white(kind_of_values(), bits),
                  .has_alpha = channels == (kind == PHOTOMETRIC_RGB ? 4U : 2U) && marks_alpha(),
                  .palette = kind == PHOTOMETRIC_PALETTE ? palette(bits) : std::vector<uint32_t>()};
    raster.values.was_deep = bits > 8;
    const auto layout = [this] {
      return std::tuple(field<uint32_t>(TIFFTAG_IMAGEWIDTH), field<uint32_t>(TIFFTAG_IMAGELENGTH),
                        field<uint16_t>(TIFFTAG_BITSPERSAMPLE),
                        field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL), kind_of_values());
    };
    const auto first = layout();
    for (size_t page = 0; std::cmp_less(page, pages); ++page) {
      if (page > 0) require(TIFFReadDirectory(tiff_.get()) != 0);
      if (layout() != first) fail("its pages differ in size or in type");
      for_each_value(channels, bits / 8U, [&](size_t pixel, size_t channel, const uint8_t* bytes) {
        raster.values.levels[pixel * depth + page + channel] =
            kind == PHOTOMETRIC_MINISWHITE ? static_cast<float>(raster.white) - read(bytes)
                                           : read(bytes);
      });
    }
    raster.values = upright(std::move(raster.values));
    return raster;
  }

 private:
  void read_size() {
    width_ = field<uint32_t>(TIFFTAG_IMAGEWIDTH);
    height_ = field<uint32_t>(TIFFTAG_IMAGELENGTH);
    Image::check_size(width_, height_);
    if (int64_t{4} * width_ * height_ > most_bytes()) {
      fail("it claims ", width_, "x", height_, " pixels, which is too many for so small a file");
    }
  }

  Image upright(Image stored) const {
    const int orientation = field<uint16_t>(TIFFTAG_ORIENTATION);
    return turn_upright(std::move(stored), orientation >= 1 && orientation <= 8 ? orientation : 1);
  }

  /// Returns NumPy's letter.
  char kind_of_values() const {
    const auto format = field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if (format == SAMPLEFORMAT_IEEEFP) return 'f';
    if (format == SAMPLEFORMAT_INT) return 'i';
    return format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID ? 'u' : '?';
  }

  bool marks_alpha() const {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count == 1 && kinds != nullptr && *kinds != EXTRASAMPLE_UNSPECIFIED;
  }

  std::vector<uint32_t> palette(uint16_t bits) const {
    const uint16_t* red = nullptr;
    const uint16_t* green = nullptr;
    const uint16_t* blue = nullptr;
    require(bits <= 16 && TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &red, &green, &blue) != 0);
    std::vector<uint32_t> colours(size_t{1} << bits);
    for (size_t i = 0; i < colours.size(); ++i) {
      colours[i] = (red[i] & 0xff00U) << 8U | (green[i] & 0xff00U) | uint32_t{blue[i]} >> 8U;
    }
    return colours;
  }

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
  int64_t count_pages() {
    if (TIFFLastDirectory(tiff_.get()) != 0) return 1;
    int64_t pages = 1;
    for (int64_t seen = 1; TIFFReadDirectory(tiff_.get()) != 0; ++seen) {
      if (seen == Image::kMostChannels) fail("it has over ", seen, " pages");
      pages += field<uint32_t>(TIFFTAG_SUBFILETYPE) % 2 == 0 ? 1 : 0;
    }
    require(TIFFSetDirectory(tiff_.get(), 0) != 0);
    return pages;
  }

  static void require_pages(int64_t pages, int64_t wanted) {
    if (pages == wanted) return;
    fail("it has several pages; save each as a file of its own, or set data.channels to ", pages,
         " if they are channels");
  }

  /// Reads grey or RGB, perhaps with alpha, from strips or tiles.
  void read_values(ValueReader read, uint16_t kind, uint16_t bits, WhiteLevel white) {
    const size_t colours = kind == PHOTOMETRIC_RGB ? 3 : 1;
    const size_t channels = field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    if (channels != colours && channels != colours + 1) {
      fail("it has ", channels, " channels, but this run takes grey or RGB; see data.channels");
    }
    const double usual = usual_white(kind_of_values(), bits);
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

Raster decode_tiff_raster(std::string_view bytes, ChannelHint channels) {
  return TiffDecoder(bytes).decode_raster(channels);
}

}  // namespace cairn
