#include "cairn/data/sources/detection/box_dataset.h"

#include <bit>
#include <cmath>
#include <mutex>

#include "cairn/core/hash.h"
#include "cairn/core/log.h"
#include "cairn/data/mapped_dataset.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/sections.h"

namespace cairn {
namespace {

/// What the list has for each image: where its boxes end, and the size that its labels give.
enum ImageNumber : uint8_t { kBoxesEnd, kLabelledWidth, kLabelledHeight };

std::unique_ptr<Dataset> open_images_of(DatasetSource source, std::string_view& packed) {
  source.classes.clear();
  const Path root = take_section(packed);
  return open_file_dataset(source, root, take_section(packed));
}

class BoxDataset final : public WrappedDataset {
 public:
  BoxDataset(const DatasetSource& source, std::string_view packed)
      : WrappedDataset(open_images_of(source, packed)),
        boxes_(take_section<std::vector<Box>>(packed)),
        images_(take_section<decltype(images_)>(packed)) {
    const auto texts = nlohmann::json::parse(take_section(packed));
    texts.at(1).get_to(problems_);
    image_ids_ = texts.at(2);
    Field objects = Field::boxes(texts.at(0).get<ClassList>());
    for (const std::string& name : objects.classes) {
      objects.class_ids.push_back(texts.at(3).value(name, nlohmann::json()).dump());
    }
    std::vector<Field> all{Field::image(), std::move(objects)};
    if (!image_ids_.is_null()) all.push_back({.name = kIdField, .kind = Field::Kind::kText});
    set_fields(std::move(all));
  }

  FieldValue read(int64_t index, const Field& field) const override {
    const auto at = static_cast<size_t>(index);
    if (field.kind == Field::Kind::kText) return image_ids_.at(at).dump();
    if (field.kind == Field::Kind::kBoxes) {
      return std::vector(boxes_.begin() + (at == 0 ? 0 : images_.at(at - 1)[kBoxesEnd]),
                         boxes_.begin() + images_.at(at)[kBoxesEnd]);
    }
    require_labels(index);
    Image picture = inner().image(index);
    check_size(index, picture.width, picture.height);
    return picture;
  }

  Excerpt excerpt(int64_t index, const CropRequest& request) const override {
    require_labels(index);
    std::array<int, 2> size{};
    const auto choose = [&](int width, int height) {
      size = {width, height};
      return request.choose(width, height);
    };
    Excerpt part = inner().excerpt(index, {.choose = choose, .least_side = request.least_side});
    check_size(index, size[0], size[1]);
    return part;
  }

  /// It covers the labels as far as they decide whether the image counts as bad.
  std::string image_stamp(int64_t index) const override {
    require_labels(index);
    const auto& numbers = images_.at(static_cast<size_t>(index));
    return cat(inner().image_stamp(index), ' ', numbers[kLabelledWidth], ' ',
               numbers[kLabelledHeight]);
  }

  std::string fingerprint() const override {
    Hasher hasher;
    hasher.add(inner().fingerprint());
    for (const auto& numbers : images_) hasher.add_number(numbers[kBoxesEnd]);
    for (const Box& box : boxes_) {
      for (const float edge : {box.left, box.top, box.right, box.bottom}) {
        hasher.add_number(std::bit_cast<uint32_t>(edge));
      }
      hasher.add_number(box.is_ignored ? -1 - box.label : box.label);
    }
    for (const auto& problem : problems_) hasher.add_number(problem.first);
    return hasher.hex();
  }

 private:
  void require_labels(int64_t index) const {
    if (problems_.contains(index)) throw BadLabels(problems_.at(index));
  }

  void check_size(int64_t index, int width, int height) const {
    constexpr size_t kMaxWarnings = 5;
    const auto& numbers = images_.at(static_cast<size_t>(index));
    const int64_t across = numbers[kLabelledWidth];
    const int64_t down = numbers[kLabelledHeight];
    if (std::min(across, down) < 1 || (across == width && down == height)) return;
    // A labelling tool that overlooks EXIF's orientation gives the sides the other way round.
    if (across == height && down == width) {
      throw BadLabels(cat(sample_origin(index), " is ", width, "x", height,
                          " when upright, but its labels are for ", height, "x", width));
    }
    const std::scoped_lock lock(mutex_);
    if (resized_.size() == kMaxWarnings || !resized_.insert(index).second) return;
    log::warn_for_node(sample_origin(index), " is ", width, "x", height,
                       ", but its labels are for ", across, "x", down,
                       ", so its boxes are scaled; if the image was not resized ",
                       "after it was labelled, correct the size in its labels",
                       resized_.size() == kMaxWarnings ? "; no more such images are named" : "");
  }

  nlohmann::json image_ids_;
  std::vector<Box> boxes_;
  std::vector<std::array<int64_t, 3>> images_;
  std::map<int64_t, std::string> problems_;
  mutable std::mutex mutex_;
  mutable std::set<int64_t> resized_;
};

}  // namespace

BoxDatasetBuilder::BoxDatasetBuilder(const DatasetSource& source, Path root,
                                     const ClassList& declared)
    : source_(source), root_(std::move(root)), files_(FileList::pack_classes({"images"})) {
  for (const std::string& name : source.classes.empty() ? declared : source.classes) {
    if (labels_.emplace(name, classes_.size()).second) classes_.push_back(name);
  }
  declared_count_ = classes_.size();
  Findings merged;
  for (std::set<std::string_view> seen; const std::string& name : declared) {
    if (!seen.insert(name).second) merged.add(in_quotes(name));
  }
  merged.warn(cat(source.path, ": classes that have the same name count as one"),
              "rename any that are meant to differ");
}

int32_t BoxDatasetBuilder::label_of(const ImageLabels& labels, const ImageLabels::Object& object) {
  if (labels_.contains(object.name)) return labels_.at(object.name);
  if (object.name.empty() || !is_utf8(object.name)) {
    refuse(labels.file, object.place, ": this object's class has no name, or one that is not text");
  }
  if (!source_.classes.empty()) {
    refuse(labels.file, object.place, ": the training data lacks the class ",
           in_quotes(object.name));
  }
  classes_.push_back(object.name);
  return labels_.emplace(object.name, labels_.size()).first->second;
}

void BoxDatasetBuilder::convert(ImageLabels& labels) {
  if (labels.in_pixels && !labels.objects.empty() && std::min(labels.width, labels.height) < 1) {
    const Image image =
        read_image(source_.files, root_ / labels.path, source_.config.data.white_level);
    labels.width = image.width;
    labels.height = image.height;
  }
  const double across = labels.in_pixels ? labels.width : 1;
  const double down = labels.in_pixels ? labels.height : 1;
  for (const ImageLabels::Object& object : labels.objects) {
    const auto [left, top, right, bottom] = object.edges;
    if (right < left || bottom < top) {
      refuse(labels.file, object.place, ": this box has a negative width or height");
    }
    // Tools let boxes reach a little past the edge.
    if (left > across || top > down || right < 0 || bottom < 0 || left < -across || top < -down ||
        right > 2 * across || bottom > 2 * down) {
      refuse(labels.file, object.place, ": this box lies outside the image",
             labels.in_pixels ? cat(", which is ", across, "x", down)
                              : "; its numbers are shares from 0 to 1, not pixels");
    }
    const Box box{.left = static_cast<float>(left / across),
                  .top = static_cast<float>(top / down),
                  .right = static_cast<float>(right / across),
                  .bottom = static_cast<float>(bottom / down),
                  .label = label_of(labels, object),
                  .is_ignored = object.is_ignored};
    if (labels.in_pixels && right <= 1.5 && bottom <= 1.5) specks_.add(labels.file, object.place);
    keep(labels, object, box);
  }
}

void BoxDatasetBuilder::keep(const ImageLabels& labels, const ImageLabels::Object& object,
                             const Box& box) {
  constexpr float kLeastShareWithin = 0.9F;
  if (box.clipped().area() <= 0) {
    empty_boxes_.add(labels.file, object.place);
    return;
  }
  std::set<int32_t>& classes = seen_[{box.left, box.top, box.right, box.bottom}];
  if (!box.is_ignored && !classes.insert(box.label).second) {
    repeated_.add(labels.file, object.place);
    return;
  }
  if (!box.is_ignored && classes.size() > 1) {
    conflicting_.add(labels.file, object.place);
  }
  if (box.clipped().area() < kLeastShareWithin * box.area()) {
    overhanging_.add(labels.file, object.place);
  }
  if (object.outline_numbers > 0) {
    outlines_.add(labels.file, object.place);
    outline_lengths_.insert(object.outline_numbers);
  }
  boxes_.push_back(box);
}

void BoxDatasetBuilder::warn_of_doubts() const {
  const int64_t boxes = std::ssize(boxes_);
  empty_boxes_.warn("leaving out boxes with no area", "correct or remove them");
  repeated_.warn("leaving out boxes that repeat an earlier one", "remove them");
  conflicting_.warn("these boxes give an earlier box another class", "keep one of each pair");
  passed_over_.warn("passing over parts of label files", "correct them");
  if (overhanging_.count() > boxes / 5) {
    overhanging_.warn("many boxes reach well past the image's edge",
                      "check that they are not corners in place of sizes, or for larger images; "
                      "`cairn data preview` draws them");
  }
  specks_.doubt(
      source_.is_under_way() || specks_.count() <= boxes / 5,
      "these boxes lie within the first pixel",
      "the numbers in VOC's and COCO's labels must be pixels, and not shares of the image");
  // Outlines differ in length, as a rule.
  if (outline_lengths_.size() == 1) {
    outlines_.warn(cat("taking lines of ", *outline_lengths_.begin() + 1,
                       " numbers for outlines, each of which counts as the box around it"),
                   "if they are boxes with keypoints, put kpt_shape into the data.yaml");
  } else if (outlines_.count() > 0) {
    log::info(source_.path, ": ", outlines_.count(), " outlines count as the boxes around them");
  }
}

void BoxDatasetBuilder::add(ImageLabels labels) {
  const size_t before = boxes_.size();
  seen_.clear();
  if (!labels.doubt.empty()) passed_over_.add(labels.file, " (", labels.doubt, ")");
  if (labels.problem.empty() && labels.listed.bytes == 0 &&
      !source_.files.is_file(root_ / labels.path)) {
    labels.problem = cat(labels.file, ": there is no image ", root_ / labels.path);
  }
  if (labels.problem.empty()) labels.problem = refusal_of([&] { convert(labels); });
  if (!labels.problem.empty()) {
    boxes_.resize(before);
    problems_[std::ssize(images_)] = labels.problem;
  }
  const auto side = [](double length) { return std::llround(std::clamp(length, 0.0, 1e9)); };
  images_.push_back({std::ssize(boxes_), side(labels.width), side(labels.height)});
  if (!labels.coco_id.is_null()) image_ids_.push_back(labels.coco_id);
  FileList::pack_file(files_, labels.path, labels.listed, 0);
}

std::string BoxDatasetBuilder::finish() {
  if (!problems_.empty() &&
      (source_.config.data.bad_images != "skip" || problems_.size() == images_.size())) {
    refuse(problems_.begin()->second,
           problems_.size() > 1
               ? cat("; ", counted(std::ssize(problems_), "image"), " in all have bad labels")
               : "",
           "; `cairn data check` lists each, and data.bad_images=skip goes on without them");
  }
  if (boxes_.empty() && source_.is_training() && !source_.is_part) {
    refuse(source_.path, " has no boxes");
  }
  warn_of_doubts();

  ClassList sorted(classes_.begin() + static_cast<ptrdiff_t>(declared_count_), classes_.end());
  sort_naturally(sorted);
  sorted.insert(sorted.begin(), classes_.begin(),
                classes_.begin() + static_cast<ptrdiff_t>(declared_count_));
  const std::vector<int64_t> new_labels = map_classes(classes_, sorted, source_.path);
  for (Box& box : boxes_) {
    box.label = static_cast<int32_t>(new_labels[static_cast<size_t>(box.label)]);
  }

  std::string packed;
  pack_section(packed, root_.string());
  pack_section(packed, files_);
  pack_section(packed, boxes_);
  pack_section(packed, images_);
  pack_section(
      packed,
      json_text(Json::array({sorted, problems_, image_ids_, nlohmann::json(category_ids_)})));
  return packed;
}

std::unique_ptr<Dataset> open_box_dataset(const DatasetSource& source, const std::string& listing) {
  return std::make_unique<BoxDataset>(source, listing);
}

}  // namespace cairn
