#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cairn/config/config.h"
#include "cairn/data/field.h"
#include "cairn/formats/tensor_description.h"

namespace cairn {

/// Which part of the data a dataset is.
enum class Split : uint8_t { kTraining, kValidation };

/// What a task asks a format to read beside each image: a class, nothing, boxes, any number of
/// classes, numbers, or a mask.
enum class Labels : uint8_t { kClass, kNone, kBoxes, kClasses, kNumbers, kMask };

/// Samples that follow each other and are read from storage together.
struct SampleBlock {
  int64_t first = 0;  ///< It reaches up to the first sample of the next block.
  int64_t bytes = 0;
};

/// A block that is to be in memory, given by any of its samples.
struct WantedBlock {
  int64_t sample = 0;
  bool is_read_ahead = true;  ///< Or else it is only kept, once something has needed it.
};

/// Samples in a fixed order, each of which has the same named fields.
///
/// Every rank opens its own instance. Loader threads call its methods concurrently, so they must be
/// thread-safe. Each result must follow from the index alone, which is at least 0 and below
/// `size()`. A dataset needs only the first three of the virtual methods.
class Dataset {
 public:
  explicit Dataset(std::vector<Field> fields = {}) : fields_(std::move(fields)) {}
  virtual ~Dataset() = default;

  const std::vector<Field>& fields() const { return fields_; }
  /// These return the first field of that name or kind, or null.
  const Field* find_field(std::string_view name) const;
  const Field* find_field(Field::Kind kind) const;

  /// Returns a sample's value of the field with that name, or of the first of that kind. It refuses
  /// a dataset that has no such field, or that gives a value of another kind.
  FieldValue value(int64_t index, std::string_view name) const;
  FieldValue value(int64_t index, Field::Kind kind) const;

  // Each of these reads the first field of its kind.
  Image image(int64_t index) const { return std::get<Image>(value(index, Field::Kind::kImage)); }
  int64_t label(int64_t index) const {
    return std::get<int64_t>(value(index, Field::Kind::kClass));
  }
  std::vector<Box> boxes(int64_t index) const {
    return std::get<std::vector<Box>>(value(index, Field::Kind::kBoxes));
  }
  std::vector<float> targets(int64_t index) const {
    return std::get<std::vector<float>>(value(index, Field::Kind::kNumbers));
  }

  Mask mask(int64_t index) const { return std::get<Mask>(value(index, Field::Kind::kMask)); }
  /// Returns the image and its mask. It throws `BadLabels` if their sizes differ.
  std::pair<Image, Mask> image_and_mask(int64_t index) const;

  /// Returns the classes, or the names of the numbers, of the first field that has any. The list is
  /// empty if there is none.
  const ClassList& classes() const;
  /// Returns a sample's class in that field, or each of its classes, or that of each of its boxes,
  /// or those in its mask.
  std::vector<int64_t> labels(int64_t index) const;

  /// Returns the number of samples.
  virtual int64_t size() const = 0;
  /// Returns a sample's value of one of the fields, which it tells by its name or its kind. It
  /// throws `BadImage` for an image that can never be decoded, and any other exception for a
  /// failure that may pass. Cairn reads all samples' classes at the start, so those should be
  /// quick.
  virtual FieldValue read(int64_t index, const Field& field) const = 0;
  /// Returns a text that changes if the data does, but not if the data only moves. A resume refuses
  /// data whose fingerprint differs from the saved one.
  virtual std::string fingerprint() const = 0;

  // What tells samples apart.

  /// Returns the name by which a user knows the sample, such as its path within the dataset.
  virtual std::string sample_name(int64_t index) const { return cat(index); }

  /// Returns where the sample is, such as its file's whole path, for messages.
  virtual std::string sample_origin(int64_t index) const { return sample_name(index); }

  /// Returns a hash by which `data.val_split` places the sample. Samples that belong together have
  /// the same one. By default it is the hash of the sample's name.
  virtual uint32_t split_key(int64_t index) const;

  // For images that are stored as files.

  /// Returns the requested part of an image. Override it if the format can decode a part in less
  /// time than the whole.
  virtual Excerpt excerpt(int64_t index, const CropRequest& request) const {
    return {image(index), request};
  }

  /// Returns the bytes of the sample's image file. By default it encodes the image as a PNG.
  virtual std::string image_file(int64_t index) const { return encode_png(image(index)); }

  /// These find copies of an image. The first returns the length of its file without reading it,
  /// or 0 if it has none. The second returns a hash of that file, or by default of the pixels.
  virtual uint32_t stored_bytes(int64_t /*index*/) const { return 0; }
  virtual uint64_t content_hash(int64_t index) const;
  /// Returns a number that changes whenever that file is written or moved, without reading it. It
  /// is 0 where `content_hash` need not be remembered.
  virtual uint64_t stored_stamp(int64_t /*index*/) const { return 0; }

  /// Whether `data.cache` is to keep the images. If it is true, `image_stamp` must return a text
  /// that is quick to get and that changes when the image does.
  virtual bool has_image_stamps() const { return false; }
  virtual std::string image_stamp(int64_t /*index*/) const { return ""; }

  // For storage that is read in blocks.

  /// Returns the blocks of a dataset whose samples are slow to read in a random order. Cairn then
  /// shuffles it a few blocks at a time. It is empty for other datasets.
  virtual std::vector<SampleBlock> blocks() const { return {}; }
  /// Says which blocks are needed from now on, with the most urgent first.
  virtual void keep_blocks(const std::vector<WantedBlock>& /*wanted*/) const {}
  /// Returns the most host memory that reading takes, beside those blocks.
  virtual int64_t buffer_bytes() const { return 0; }

 protected:
  /// For a constructor that learns the fields from the data.
  void set_fields(std::vector<Field> fields) { fields_ = std::move(fields); }

 private:
  FieldValue checked_value(int64_t index, const Field& field) const;

  std::vector<Field> fields_;
};

/// Throws `BadLabels` unless a sample's mask has the size of its image.
void require_same_size(const Dataset& data, int64_t index, Size image, Size mask);

/// Returns the indices of up to that many samples, spread over the dataset unless it is read in
/// blocks.
std::vector<int64_t> some_samples(const Dataset& data, int64_t most);

/// Counts the images of each class, or the boxes that are not ignored.
std::vector<int64_t> count_classes(const Dataset& data);

/// The dataset that Cairn asks a format for. The references outlive the dataset, but this struct
/// does not. Keys that follow from the data may still be `auto` in the config.
struct DatasetSource {
  FileSystem& files;
  const Config& config;
  Path path;
  Split split = Split::kTraining;
  /// The classes that the labels must follow. The format must refuse any other class. If the list
  /// is empty, the classes are the data's own.
  ClassList classes;
  Labels labels = Labels::kClass;

  // NOLINTBEGIN(readability-redundant-member-init): so that they may be left out
  /// The other paths, if the source is a list. A format that a program registers gets one at a
  /// time.
  std::vector<Path> more_paths = {};
  /// The file that names numbered classes, if a key or the data says which.
  std::optional<Path> class_names = {};
  /// The run folder, in which a format may keep an index for a resume on another machine.
  std::optional<Path> run_folder = {};
  /// The classes of a run that is under way, whose data must be read as it was.
  std::optional<ClassList> run_classes = {};
  /// The named tensors that a sample is to have, for a task that takes those and no image.
  std::vector<TensorDescription> tensors = {};
  // NOLINTEND(readability-redundant-member-init)
  /// Whether it is one of several sources, and so may have no labels.
  bool is_part = false;
  /// Whether the samples are only to be predicted, so that their labels may be missing.
  bool is_for_prediction = false;

  bool wants_classes() const { return labels == Labels::kClass || labels == Labels::kClasses; }
  bool wants_label_lists() const { return labels == Labels::kClasses; }
  bool wants_numbers() const { return labels == Labels::kNumbers; }
  bool is_under_way() const { return run_classes.has_value(); }
  bool is_training() const { return split == Split::kTraining; }

  /// Return the config keys that give the path and the folders of images and labels, for errors.
  const char* key() const { return is_training() ? "data.train" : "data.val"; }
  const char* images_key() const { return is_training() ? "data.images" : "data.val_images"; }
  const char* labels_key() const { return is_training() ? "data.labels" : "data.val_labels"; }
};

/// Returns the source that `data.train` or `data.val` names, which must be set.
DatasetSource configured_source(FileSystem& files, const Config& config, Split split,
                                Labels labels);

/// A way of storing a dataset.
struct DatasetFormat {
  /// Returns whether the source is in this format.
  std::function<bool(const DatasetSource&)> matches;
  /// Returns a new dataset, which Cairn owns. Every rank calls it, with what `list` returned.
  std::function<std::unique_ptr<Dataset>(const DatasetSource&, std::string listing)> open;
  /// Does slow work, such as listing files, once on rank 0 for all ranks. It is optional.
  std::function<std::string(const DatasetSource&)> list = nullptr;

  /// Returns the values that the training source decides for keys that are not set, by their names.
  /// The run saves them. It is optional, and rank 0 calls it first.
  std::function<Json(const DatasetSource&)> decide = nullptr;

  /// Returns what `list` does, or "" if there is none.
  std::string listing_of(const DatasetSource& source) const { return list ? list(source) : ""; }
};

/// Adds a format, which is tried before those that were there already. Call it before any command
/// runs; it is not thread-safe.
void register_dataset_format(DatasetFormat format);

/// Returns the first format that matches, which lives as long as the program. It refuses a path
/// that no format matches.
const DatasetFormat& find_dataset_format(const DatasetSource& source);

/// Lists and opens the source in this process alone. The caller owns the dataset.
std::unique_ptr<Dataset> open_dataset(const DatasetSource& source);

/// Returns the index in `classes` of each class that was `found`. It refuses `source` if one of
/// them is not in `classes`.
std::vector<int64_t> map_classes(const ClassList& found, const ClassList& classes,
                                 const Path& source);

}  // namespace cairn
