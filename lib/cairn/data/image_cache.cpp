#include "cairn/data/image_cache.h"

#include <algorithm>
#include <climits>

#include "cairn/core/hash.h"
#include "cairn/core/log.h"
#include "cairn/data/image_store.h"
#include "cairn/data/mapped_dataset.h"
#include "cairn/data/permutation.h"
#include "cairn/data/transforms/classification.h"

namespace cairn {
namespace {

/// The same data and settings always have the same file, so changed images replace their old
/// pixels.
Path cache_file(const CacheRequest& request, int least_side) {
  constexpr int kPixelsVersion = 3;  // It rises with any change to decoding or resizing.
  const DataConfig& data = request.config.data;
  const CachedShape& shape = request.shape;
  const bool is_training = request.split == Split::kTraining;
  const std::string identity =
      cat(kPixelsVersion, ' ', jpeg_library(), ' ', data.interpolation, ' ', least_side, ' ',
          shape.size, ' ', static_cast<int>(shape.fit), ' ', data.val_split.value_or(0), ' ',
          data.split_seed, ' ', data.split_by.value_or(""), ' ', data.white_level.value_or(0), ' ',
          join(is_training ? data.more_train : data.more_val, " "),
          is_training ? data.train : data.val.value_or(data.train),
          data.has_levels() ? cat(' ', data.input_channels()) : "");
  return Path(data.cache.value()) /
         cat(is_training ? "train-" : "val-", hash_hex(identity), ".images");
}

/// The part of a shrunk side that a part of the original side has become.
std::pair<int, int> scaled_span(int start, int length, int original, int shrunk) {
  const auto scaled = [&](int64_t place) {
    return static_cast<int>((2 * place * shrunk + original) / (int64_t{2} * original));
  };
  const int first = std::min(scaled(start), shrunk - 1);
  return {first, std::max(scaled(start + length) - first, 1)};
}

int least_side_for(const CacheRequest& request) {
  const CachedShape& shape = request.shape;
  if (shape.fit == CachedShape::Fit::kWithin) return shape.least_side;
  const bool reduces = shape.changes_pixels && request.config.data.reduced_decoding == true;
  return reduces ? shape.size.longer() * 3 / 2 : INT_MAX;
}

class CachedDataset final : public WrappedDataset {
 public:
  CachedDataset(std::unique_ptr<Dataset> source, const CacheRequest& request)
      : WrappedDataset(std::move(source)),
        image_field_(find_field(Field::Kind::kImage) != nullptr
                         ? find_field(Field::Kind::kImage)->name
                         : ""),
        shape_(request.shape),
        filter_(filter_of(request.config.data)),
        least_side_(least_side_for(request)),
        reports_(request.reports) {
    if (request.config.data.cache) open_store(request);
  }

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.name != image_field_) return inner().read(index, field);
    return find_or_decode(index).image;
  }

  /// The crop is drawn for the original, so it is the one that a run without a cache draws.
  Excerpt excerpt(int64_t index, const CropRequest& request) const override {
    auto [image, width, height] = find_or_decode(index);
    const Rectangle crop = request.choose(width, height);
    const auto [left, wide] = scaled_span(crop.left, crop.width, width, image.width);
    const auto [top, high] = scaled_span(crop.top, crop.height, height, image.height);
    return {std::move(image), Rectangle{.left = left, .top = top, .width = wide, .height = high}};
  }

  /// A block of which one image is in the cache probably need not be read at all.
  void keep_blocks(const std::vector<WantedBlock>& wanted) const override {
    std::vector<WantedBlock> blocks = wanted;
    for (WantedBlock& block : blocks) {
      if (store_ && store_->find(block.sample, image_stamp(block.sample))) {
        block.is_read_ahead = false;
      }
    }
    inner().keep_blocks(blocks);
  }

 private:
  void open_store(const CacheRequest& request) {
    const char* kind = request.split == Split::kTraining ? "training" : "validation";
    if (!inner().has_image_stamps()) {
      log::info("cache: the ", kind, " images are not image files, so they are read as they are");
      return;
    }
    // Images up to twice as long as they are wide have room.
    const int64_t most_pixels = std::min(
        shape_.size.area() * (shape_.fit == CachedShape::Fit::kCover ? 2 : 1), Image::kMostPixels);
    const DataConfig& data = request.config.data;
    const Path path = cache_file(request, least_side_);
    try {
      request.files.make_folders(path.parent_path());
      const ImageStore& store =
          store_.emplace(path, size(), most_pixels, data.has_levels() ? data.input_channels() : 0);
      if (!reports_) return;
      const int64_t expected = expected_bytes(store);
      log::info("cache: ", counted(size(), cat(kind, " image")), " take about ",
                format_bytes(expected), ", and at most ",
                format_bytes(size() * store.bytes_for(most_pixels)), ", in ", path, "; ",
                format_bytes(store.taken()), " are there, and the disk has room for ",
                format_bytes(store.room()), " more");
    } catch (const Error& error) {
      stop_filling(error);
    }
  }

  /// It goes by a few images, drawn at random.
  int64_t expected_bytes(const ImageStore& store) const {
    const int64_t count = std::min<int64_t>(size(), blocks().empty() ? 16 : 2);
    const Permutation order(/*seed=*/0, /*epoch=*/0, size());
    int64_t bytes = 0;
    for (int64_t i = 0; i < count; ++i) {
      try {
        const Image image = decode(order.at(i)).image;
        bytes += store.bytes_for(int64_t{image.width} * image.height);
      } catch (const Error&) {
        continue;  // Training reports it, by the policy for bad images.
      }
    }
    return count > 0 ? bytes * size() / count : 0;
  }

  void stop_filling(const Error& cause) const {
    if (!is_filling_.exchange(false) || !reports_) return;
    log::warn_for_node(
        "data.cache takes no more images, because ", cause.what(),
        "; the rest are decoded each time, which is slower and gives the same pixels");
  }

  ShrunkImage find_or_decode(int64_t index) const {
    if (!store_) return decode(index);
    const std::string stamp = inner().image_stamp(index);
    if (auto found = store_->find(index, stamp)) return std::move(*found);
    ShrunkImage shrunk = decode(index);
    try {
      if (is_filling_) store_->put(index, stamp, shrunk);
    } catch (const Error& error) {
      stop_filling(error);
    }
    return shrunk;
  }

  Size kept_size(Size original) const {
    using enum CachedShape::Fit;
    if (shape_.fit == kStretch) return shape_.size;
    if (shape_.fit == kWithin) return fit_within(original, shape_.size);
    const auto [width, height] = cover(original, shape_.size);
    if (shape_.fit == kNone || width > original.width || height > original.height) return original;
    return {.width = static_cast<int>(width), .height = static_cast<int>(height)};
  }

  ShrunkImage decode(int64_t index) const {
    Rectangle original;
    const auto whole = [&original](int width, int height) {
      return original = {.width = width, .height = height};
    };
    const auto [image, part] = inner().excerpt(index, {.choose = whole, .least_side = least_side_});
    const Size size = kept_size({.width = original.width, .height = original.height});
    return {.image = stretch(image, part, size.width, size.height, filter_),
            .original_width = original.width,
            .original_height = original.height};
  }

  std::string image_field_;  ///< The first of its kind, which alone is kept.
  CachedShape shape_;
  Filter filter_;
  int least_side_;
  bool reports_;
  std::optional<ImageStore> store_;
  mutable std::atomic<bool> is_filling_{true};
};

}  // namespace

std::optional<CachedShape> shape_for_crops(const DataConfig& data) {
  if (!data.cache_side) return std::nullopt;
  const auto side = static_cast<int>(*data.cache_side);
  return CachedShape{.size = {.width = side, .height = side}, .changes_pixels = true};
}

std::unique_ptr<Dataset> with_cache(std::unique_ptr<Dataset> dataset, const CacheRequest& request) {
  if (!request.config.data.cache && !request.shape.changes_pixels) return dataset;
  return std::make_unique<CachedDataset>(std::move(dataset), request);
}

}  // namespace cairn
