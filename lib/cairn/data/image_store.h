#pragma once

#include <optional>

#include "cairn/core/mapped_file.h"
#include "cairn/formats/image.h"

namespace cairn {

struct ShrunkImage {
  Image image;
  int original_width = 0;
  int original_height = 0;
};

/// Decoded images in a file, with a slot of one size for each. Writers need no lock, since all of
/// them put the same bytes into a slot. Each read is checked, so a slot that is half written,
/// damaged or out of date counts as empty.
class ImageStore {
 public:
  /// The images have levels with that many channels, or with 0 eight-bit pixels.
  ImageStore(Path path, int64_t count, int64_t most_pixels, int64_t channels = 0);

  /// `stamp` is any text that changes when the image does.
  std::optional<ShrunkImage> find(int64_t index, std::string_view stamp) const;

  /// It passes over an image of more than `most_pixels`, and throws if it cannot write.
  void put(int64_t index, std::string_view stamp, const ShrunkImage& shrunk) const;

  /// What `put` takes of the disk for an image of that many pixels.
  int64_t bytes_for(int64_t pixels) const;

  /// What it has taken of the disk, and what more it will take at most. It leaves a twentieth of
  /// the disk free, up to 8 GiB, for checkpoints and other programs.
  int64_t taken() const { return file_.space().taken; }
  int64_t room() const;

 private:
  uint64_t trailer_offset(int64_t index) const;
  int64_t slot_bytes(int64_t pixels) const;
  int64_t pixel_bytes() const {
    return channels_ > 0 ? channels_ * int64_t{sizeof(float)} : Image::kChannels;
  }

  Path path_;
  int64_t most_pixels_;
  int64_t channels_;
  MappedFile file_;
};

}  // namespace cairn
