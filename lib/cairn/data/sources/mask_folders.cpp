// Images in one folder, and in another a mask for each, under the same name.
#include <map>

#include "cairn/core/hash.h"
#include "cairn/data/mapped_dataset.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/sections.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

class ImagesWithMaskFiles final : public WrappedDataset {
 public:
  ImagesWithMaskFiles(std::unique_ptr<Dataset> images, std::unique_ptr<Dataset> masks,
                      std::string hash_of_masks)
      : WrappedDataset(std::move(images)),
        masks_(std::move(masks)),
        hash_of_masks_(std::move(hash_of_masks)) {
    set_fields({Field::image(),
                {.name = kMaskFileField, .kind = Field::Kind::kText},
                {.name = kMaskOriginField, .kind = Field::Kind::kText}});
  }

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.kind == Field::Kind::kImage) return inner().read(index, field);
    return field.name == kMaskFileField ? masks_->image_file(index) : masks_->sample_origin(index);
  }

  std::string fingerprint() const override {
    return hash_hex(inner().fingerprint() + masks_->fingerprint() + hash_of_masks_);
  }

 private:
  std::unique_ptr<Dataset> masks_;
  std::string hash_of_masks_;
};

/// Returns the places where the masks of a folder of images may be, with the usual one first.
std::vector<Path> places_for_masks(const Path& images) {
  std::vector<Path> places;
  for (const char* name : kMaskFolders) {
    Path below;
    for (Path above = images; above.has_relative_path(); above = above.parent_path()) {
      if (is_images_folder(above.filename().native())) {
        places.push_back(below.empty() ? above.parent_path() / name
                                       : above.parent_path() / name / below);
        break;
      }
      below = below.empty() ? above.filename() : above.filename() / below;
    }
  }
  return places;
}

Path find_masks(const DatasetSource& source, const Path& images) {
  const DataConfig& data = source.config.data;
  if (const auto& named = source.is_training() ? data.labels : data.val_labels) {
    if (!source.files.is_folder(*named)) {
      source.config.refuse_key(source.labels_key(), "is ", *named, ", which is not a folder");
    }
    return *named;
  }
  const std::vector<Path> places = places_for_masks(images);
  for (const Path& place : places) {
    if (source.files.is_folder(place)) return place;
  }
  refuse(images, " has no folder of masks", places.empty() ? "" : cat(" at ", places.front()),
         "; put those of images/SPLIT into masks/SPLIT, or set ", source.labels_key());
}

std::string without_extension(std::string_view path) {
  return std::string(path.substr(0, path.rfind('.')));
}

class MaskLister {
 public:
  explicit MaskLister(const DatasetSource& source) : images_(source), masks_(source) {
    if (source.files.is_folder(source.path / "images")) images_.path /= "images";
    masks_.path = find_masks(source, images_.path);
    list_some_images(masks_, "").for_each([this](std::string_view path, ListedFile file) {
      by_stem_.emplace(without_extension(path), Found{.path = std::string(path), .file = file});
    });
  }

  /// The listing is the two folders, a hash of all masks, and a packed `FileList` for each folder.
  std::string pack() {
    std::string images = FileList::pack_classes({"images"});
    std::string masks = images;
    std::vector<Found> chosen;
    list_some_images(images_, "").for_each([&](std::string_view path, ListedFile file) {
      FileList::pack_file(images, path, file, 0);
      chosen.push_back(mask_of(path));
      FileList::pack_file(masks, chosen.back().path, chosen.back().file, 0);
    });
    missing_.doubt(images_.config.data.bad_images == "skip",
                   cat(masks_.path, " has no mask for these images"),
                   "give each a mask with its name, or move it away");
    doubles_.doubt(/*is_settled=*/false, "these images have several masks", "keep one of each");
    Findings unused;
    for (const auto& [stem, found] : by_stem_) {
      if (!found.is_used) unused.add(found.path);
    }
    unused.warn(cat(masks_.path, " has masks of no image in ", images_.path),
                "add any images that are meant to be used");

    std::string packed;
    pack_texts(packed, {images_.path, masks_.path, hash_of(chosen)});
    pack_section(packed, images);
    return packed + masks;
  }

 private:
  struct Found {
    std::string path;
    ListedFile file;
    bool is_used = false;
  };

  Found mask_of(std::string_view image) {
    const std::string stem = without_extension(image);
    std::vector<Found> found;
    for (const char* ending : {"", "_mask", "-mask", "_seg", "_label"}) {
      for (auto [next, end] = by_stem_.equal_range(stem + ending); next != end; ++next) {
        next->second.is_used = true;
        found.push_back(next->second);
      }
    }
    if (found.size() > 1) doubles_.add(image, " (", found[0].path, " and ", found[1].path, ")");
    if (!found.empty()) return found.front();
    missing_.add(images_.path / image);
    return {.path = stem + ".png", .file = {}};
  }

  /// Masks are small, and are corrected far more often than images, so every byte counts.
  std::string hash_of(const std::vector<Found>& masks) const {
    std::vector<uint64_t> hashes(masks.size());
    for_each_watched(std::ssize(masks), listing_threads(), [&](int64_t number) {
      const Found& mask = masks[static_cast<size_t>(number)];
      if (mask.file.bytes == 0) return;
      hashes[static_cast<size_t>(number)] =
          hash_number(read_image_file(masks_.files, masks_.path / mask.path));
    });
    return hash_hex(
        {reinterpret_cast<const char*>(hashes.data()), hashes.size() * sizeof(uint64_t)});
  }

  DatasetSource images_;
  DatasetSource masks_;
  std::multimap<std::string, Found> by_stem_;
  Findings missing_;
  Findings doubles_;
};

}  // namespace

DatasetFormat mask_folders_format() {
  return {.matches =
              [](const DatasetSource& source) {
                return source.labels == Labels::kMask && source.files.exists(source.path);
              },
          .open =
              [](DatasetSource source, const std::string& listing) {
                std::string_view rest = listing;
                const std::vector<std::string> texts = take_texts(rest);
                source.classes.clear();
                auto images = open_file_dataset(source, texts.at(0), take_section(rest));
                return std::make_unique<ImagesWithMaskFiles>(
                    std::move(images), open_file_dataset(source, texts.at(1), std::string(rest)),
                    texts.at(2));
              },
          .list =
              [](const DatasetSource& source) {
                if (!source.files.is_folder(source.path)) {
                  source.config.refuse_key(source.key(), "is ", source.path,
                                           ", but task: ", source.config.task,
                                           " reads a folder of images, shards or a Python dataset");
                }
                refuse_unless_default(source.config, {source.images_key()}, "a folder of images");
                return MaskLister(source).pack();
              }};
}

}  // namespace cairn
