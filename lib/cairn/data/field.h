#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "cairn/data/file_list.h"
#include "cairn/formats/image.h"
#include "cairn/image/box.h"

namespace cairn {

/// One named part of every sample in a dataset.
struct Field {
  /// The comments give the type that a value of each kind has.
  enum class Kind : uint8_t {
    kImage,    ///< `Image`
    kClass,    ///< `int64_t`, an index into `classes`
    kClasses,  ///< `std::vector<int64_t>`, any number of such indices
    kBoxes,    ///< `std::vector<Box>`, which may reach past the image's edge
    kNumbers,  ///< `std::vector<float>`
    kText,     ///< `std::string`
    kTensor,   ///< `std::span<const char>`, its bytes for as long as the dataset lives
    kMask,     ///< `Mask`, of the image's size
  };

  // These make the fields that Cairn's tasks read, under their usual names.
  static Field image(std::optional<int64_t> side = std::nullopt) {
    return {.name = "image", .kind = Kind::kImage, .side = side};
  }
  static Field label(ClassList classes) {
    return {.name = "label", .kind = Kind::kClass, .classes = std::move(classes)};
  }
  static Field labels(ClassList classes) {
    return {.name = "labels", .kind = Kind::kClasses, .classes = std::move(classes)};
  }
  static Field boxes(ClassList classes) {
    return {.name = "boxes", .kind = Kind::kBoxes, .classes = std::move(classes)};
  }
  static Field targets(ClassList names = {}) {
    return {.name = "targets", .kind = Kind::kNumbers, .classes = std::move(names)};
  }
  static Field mask(ClassList classes) {
    return {.name = "mask", .kind = Kind::kMask, .classes = std::move(classes)};
  }

  bool has_classes() const {
    return kind == Kind::kClass || kind == Kind::kClasses || kind == Kind::kBoxes ||
           kind == Kind::kMask;
  }

  std::string name;
  Kind kind = Kind::kImage;
  // NOLINTBEGIN(readability-redundant-member-init): so that they may be left out
  /// The names of the classes in the order of their indices, or those of the numbers.
  ClassList classes = {};
  /// What the data's own files call those classes, each as JSON, if they have ids.
  std::vector<std::string> class_ids = {};
  // NOLINTEND(readability-redundant-member-init)
  /// The short side of the images, if the format gives them all the same size.
  std::optional<int64_t> side = std::nullopt;
  /// For images that Python has made ready for the model: the first one's size and channels.
  std::optional<std::pair<Size, int64_t>> prepared = std::nullopt;
};

/// A field's value in one sample. The alternatives are in the order of `Field::Kind`.
using FieldValue = std::variant<Image, int64_t, std::vector<int64_t>, std::vector<Box>,
                                std::vector<float>, std::string, std::span<const char>, Mask>;

/// The name of a field of text with the id that the data's own files give a sample, as JSON.
inline constexpr const char* kIdField = "id";
/// The name of a field of text that is the same for samples that belong together, unless it is
/// empty.
inline constexpr const char* kGroupField = "group";
/// The names of two fields of text: the bytes of a mask's file, and where that is. Cairn makes a
/// `Field::mask` of them.
inline constexpr const char* kMaskFileField = "mask_file";
inline constexpr const char* kMaskOriginField = "mask_origin";

}  // namespace cairn
