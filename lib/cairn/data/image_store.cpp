#include "cairn/data/image_store.h"

#include <algorithm>
#include <array>
#include <bit>

#include "cairn/core/hash.h"

namespace cairn {
namespace {

/// It ends a slot, right after the pixels, and is written after them. So if it can be read, the
/// file reaches past them.
struct SlotTrailer {
  int32_t width = 0;
  int32_t height = 0;
  int32_t original_width = 0;
  int32_t original_height = 0;
  std::array<char, 16> checksum{};
};
using TrailerBytes = std::array<char, sizeof(SlotTrailer)>;

SlotTrailer trailer_for(std::string_view stamp, const ShrunkImage& shrunk) {
  SlotTrailer trailer{.width = shrunk.image.width,
                      .height = shrunk.image.height,
                      .original_width = shrunk.original_width,
                      .original_height = shrunk.original_height};
  Hasher hasher;
  hasher.add(std::string_view(std::bit_cast<TrailerBytes>(trailer).data(), sizeof trailer));
  hasher.add(stamp);
  hasher.add(shrunk.image.bytes());
  hasher.hex().copy(trailer.checksum.data(), trailer.checksum.size());
  return trailer;
}

}  // namespace

int64_t ImageStore::slot_bytes(int64_t pixels) const {
  constexpr int64_t kPage = 4096;
  return (pixels * pixel_bytes() + int64_t{sizeof(SlotTrailer)} + kPage - 1) / kPage * kPage;
}

ImageStore::ImageStore(Path path, int64_t count, int64_t most_pixels, int64_t channels)
    : path_(std::move(path)),
      most_pixels_(most_pixels),
      channels_(channels),
      file_(path_, static_cast<uint64_t>(count * slot_bytes(most_pixels))) {}

uint64_t ImageStore::trailer_offset(int64_t index) const {
  return static_cast<uint64_t>((index + 1) * slot_bytes(most_pixels_)) - sizeof(SlotTrailer);
}

std::optional<ShrunkImage> ImageStore::find(int64_t index, std::string_view stamp) const {
  TrailerBytes bytes{};
  if (!file_.peek(trailer_offset(index), bytes)) return std::nullopt;
  const auto trailer = std::bit_cast<SlotTrailer>(bytes);
  const int64_t pixels = int64_t{trailer.width} * trailer.height;
  if (trailer.width < 1 || trailer.height < 1 || pixels > most_pixels_) return std::nullopt;

  const auto length = static_cast<uint64_t>(pixels * pixel_bytes());
  const std::string_view stored = file_.view(trailer_offset(index) - length, length);
  ShrunkImage shrunk{.image = channels_ > 0 ? Image(trailer.width, trailer.height, channels_)
                                            : Image(trailer.width, trailer.height),
                     .original_width = trailer.original_width,
                     .original_height = trailer.original_height};
  // The copy is what is checked, since another process may be writing the slot.
  stored.copy(reinterpret_cast<char*>(shrunk.image.row(0)), stored.size());
  if (trailer_for(stamp, shrunk).checksum != trailer.checksum) return std::nullopt;
  return shrunk;
}

void ImageStore::put(int64_t index, std::string_view stamp, const ShrunkImage& shrunk) const {
  const int64_t bytes = bytes_for(int64_t{shrunk.image.width} * shrunk.image.height);
  if (bytes == 0) return;
  if (bytes > room()) fail("the disk of ", path_, " is nearly full");
  file_.write(trailer_offset(index) - shrunk.image.bytes().size(), shrunk.image.bytes());
  const auto trailer = std::bit_cast<TrailerBytes>(trailer_for(stamp, shrunk));
  file_.write(trailer_offset(index), {trailer.data(), trailer.size()});
}

int64_t ImageStore::bytes_for(int64_t pixels) const {
  return pixels <= most_pixels_ ? slot_bytes(pixels) : 0;
}

int64_t ImageStore::room() const {
  const MappedFile::Space space = file_.space();
  return std::max<int64_t>(space.free - std::min(space.disk / 20, int64_t{8} << 30), 0);
}

}  // namespace cairn
