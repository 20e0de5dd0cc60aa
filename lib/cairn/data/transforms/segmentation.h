#pragma once

#include "cairn/config/config.h"
#include "cairn/image/geometry.h"

namespace cairn {

/// Returns a random view of `data.image_size` for an image of that size and for its mask.
View draw_view(Size image, const Config& config, Random& random);

/// Windows of one size that cover an image. They overlap by a quarter at least, and each pixel
/// belongs to the one in which it is farthest from the edge.
class Windows {
 public:
  Windows(Size image, Size window);

  int64_t count() const { return int64_t{across_.count} * down_.count; }
  /// Returns a window's place. It reaches past an image that is smaller.
  Rectangle place(int64_t number) const;
  /// Returns the pixels that belong to it, counted from its own corner.
  Rectangle own_part(int64_t number) const;

 private:
  struct Axis {
    Axis(int image_length, int window_length);
    int start(int64_t number) const;
    /// Returns the first pixel that belongs to that window, or the length after the last.
    int border(int64_t number) const;

    int length;
    int window;
    int count = 1;
  };

  Axis across_;
  Axis down_;
};

}  // namespace cairn
