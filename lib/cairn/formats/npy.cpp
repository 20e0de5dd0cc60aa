// NumPy's file of one array: a header that is a Python dictionary, and then the values.
#include <array>
#include <regex>

#include "cairn/formats/bytes.h"
#include "cairn/formats/raster.h"

namespace cairn {
namespace {

struct NpyAxis {
  int64_t length = 1;
  int64_t stride = 0;  ///< In values.
};

/// Returns the groups of the pattern in the header.
std::smatch npy_field(const std::string& header, const std::regex& pattern) {
  std::smatch found;
  if (!std::regex_search(header, found, pattern)) {
    fail("it must be an array of numbers with two or three dimensions");
  }
  return found;
}

/// An array does not say which end has the channels. They are few, or the other two sides are
/// equal.
bool has_channels_first(const std::array<NpyAxis, 3>& axes, ChannelHint channels) {
  constexpr int64_t kFew = 16;
  const auto [first, middle, last] = std::array{axes[0].length, axes[1].length, axes[2].length};
  if (first == last) return false;
  if (channels == first || channels == last) return channels == first;
  if (first == middle || last == middle) return last == middle;
  if (std::min(first, last) > kFew) {
    fail("its shape is ", first, " x ", middle, " x ", last,
         ", and either end could be the channels; set data.channels");
  }
  return first < last;
}

}  // namespace

bool is_npy(std::string_view bytes) {
  return bytes.starts_with("\x93NUMPY");
}

Raster decode_npy(std::string_view bytes, ChannelHint channels) {
  constexpr uint64_t kMaxHeaderBytes = 1024;
  static const std::regex kType(R"('descr': *'([<>|=])([biuf])([1248])')");
  static const std::regex kShape(R"('shape': *\((\d{1,9}), *(\d{1,9})(?:, *(\d{1,9}))?,? *\))");
  static const std::regex kOrder(R"('fortran_order': *(True|False))");
  const bool is_first_version = take_bytes(bytes, 8)[6] == 1;
  const uint64_t header_bytes = little_endian(take_bytes(bytes, is_first_version ? 2 : 4));
  const std::string header(take_bytes(bytes, header_bytes).substr(0, kMaxHeaderBytes));

  const std::smatch type = npy_field(header, kType);
  const bool is_boolean = type[2] == "b";
  const char kind = is_boolean ? 'u' : *type[2].first;
  const int64_t size = std::stoi(type[3]);
  const ValueReader read = reader_of_values(kind, 8 * size);
  if (read == nullptr) fail("its values are of an unknown type");

  const std::smatch shape = npy_field(header, kShape);
  const bool is_by_columns = npy_field(header, kOrder)[1] == "True";
  std::array<NpyAxis, 3> axes;
  int64_t count = 1;
  for (size_t place = 0; place < axes.size(); ++place) {
    const size_t axis = is_by_columns ? place : axes.size() - 1 - place;
    axes.at(axis) = {.length = shape[axis + 1].matched ? std::stoll(shape[axis + 1]) : 1,
                     .stride = count};
    count *= axes.at(axis).length;
    bytes_at(bytes, 0, static_cast<uint64_t>(count) * static_cast<uint64_t>(size));
  }
  if (shape[3].matched && has_channels_first(axes, channels)) {
    std::ranges::rotate(axes, axes.begin() + 1);
  }
  const auto [down, across, through] = axes;

  Raster raster{.values = Image(across.length, down.length, through.length),
                .white = is_boolean ? 1 : usual_white(kind, 8 * size)};
  raster.values.was_deep = size > 1;
  const bool swaps = type[1] == ">";
  auto out = raster.values.levels.begin();
  for (int64_t pixel = 0; pixel < down.length * across.length; ++pixel) {
    const int64_t first =
        pixel / across.length * down.stride + pixel % across.length * across.stride;
    for (int64_t channel = 0; channel < through.length; ++channel) {
      const auto* value = reinterpret_cast<const uint8_t*>(bytes.data()) +
                          (first + channel * through.stride) * size;
      std::array<uint8_t, sizeof(double)> swapped{};
      if (swaps) std::reverse_copy(value, value + size, swapped.begin());
      *out++ = read(swaps ? swapped.data() : value);
    }
  }
  return raster;
}

}  // namespace cairn
