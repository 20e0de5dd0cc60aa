#pragma once

#include <array>
#include <map>
#include <set>

#include "cairn/core/findings.h"
#include "cairn/data/dataset.h"

namespace cairn {

/// An image's labels, as its format has them.
struct ImageLabels {
  struct Object {
    std::string name;
    std::array<double, 4> edges{};  ///< Left, top, right and bottom.
    bool is_ignored = false;
    size_t outline_numbers = 0;  ///< If it is the box around an outline.
    std::string place;           ///< In the label file, as ":14".
  };

  std::string path;        ///< The image's, from the root.
  ListedFile listed = {};  // NOLINT(readability-redundant-member-init): it may be left out
  nlohmann::json coco_id;
  Path file;
  bool in_pixels = true;  ///< Or else in shares of the image.
  /// 0 if the file does not say.
  double width = 0;
  double height = 0;
  std::vector<Object> objects;
  std::string doubt;    ///< What the reader has passed over in the file.
  std::string problem;  ///< With the file and the line, if the labels cannot be read.
};

/// Checks labels of any format, and packs them into the listing that all ranks get.
class BoxDatasetBuilder {
 public:
  /// `declared` are the classes that the data names beforehand, which keep their order.
  BoxDatasetBuilder(const DatasetSource& source, Path root, const ClassList& declared);

  void add(ImageLabels labels);

  void set_coco_id(const std::string& name, const nlohmann::json& id) { category_ids_[name] = id; }

  /// Refuses bad labels, unless `data.bad_images` is `skip`. Then their images count as bad.
  std::string finish();

 private:
  void convert(ImageLabels& labels);
  void keep(const ImageLabels& labels, const ImageLabels::Object& object, const Box& box);
  void warn_of_doubts() const;
  int32_t label_of(const ImageLabels& labels, const ImageLabels::Object& object);

  const DatasetSource& source_;
  Path root_;
  std::map<std::string, int32_t> labels_;
  ClassList classes_;
  size_t declared_count_;
  std::string files_;
  std::vector<Box> boxes_;
  std::vector<std::array<int64_t, 3>> images_;
  std::map<int64_t, std::string> problems_;
  nlohmann::json image_ids_;  ///< Null unless the images have any.
  std::map<std::string, nlohmann::json> category_ids_;
  /// The classes of the boxes of the image that is being added.
  std::map<std::array<float, 4>, std::set<int32_t>> seen_;
  Findings empty_boxes_;
  Findings repeated_;
  Findings conflicting_;
  Findings overhanging_;
  Findings specks_;
  Findings outlines_;
  Findings passed_over_;
  std::set<size_t> outline_lengths_;
};

/// Opens what a `BoxDatasetBuilder` packed.
std::unique_ptr<Dataset> open_box_dataset(const DatasetSource& source, const std::string& listing);

}  // namespace cairn
