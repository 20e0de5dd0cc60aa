#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

/// The size at which a task wants a split's images kept.
struct CachedShape {
  enum class Fit : uint8_t {
    kCover,    ///< Larger images are shrunk until they just cover the size.
    kWithin,   ///< Every image is resized until it just fits into it.
    kStretch,  ///< Every image is stretched to it.
    kNone,     ///< Images stay as they are, and those with more pixels are not kept.
  };

  Size size;
  Fit fit = Fit::kCover;
  /// Whether the task's samples have other pixels for it, as its crops have. If not, the task
  /// begins by resizing to the same size itself.
  bool changes_pixels = false;
  /// With `kWithin`: the `CropRequest::least_side` with which the task asks for its images.
  int least_side = 0;
};

/// The shape for random crops, which `data.cache_side` gives. It is empty while that is `auto`.
std::optional<CachedShape> shape_for_crops(const DataConfig& data);

struct CacheRequest {
  FileSystem& files;
  const Config& config;
  Split split = Split::kTraining;
  CachedShape shape;
  /// Whether this process tells the user of the cache's size and troubles, for its node.
  bool reports = true;
};

/// The dataset with its images shrunk, and kept in `data.cache` if that is set. An image has the
/// same pixels whether or not it was kept. No trouble with the cache is an error: there is one
/// warning, and images are then decoded each time.
std::unique_ptr<Dataset> with_cache(std::unique_ptr<Dataset> dataset, const CacheRequest& request);

}  // namespace cairn
