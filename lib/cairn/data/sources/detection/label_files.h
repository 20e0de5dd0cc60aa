#pragma once

#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/detection/box_dataset.h"

// The formats that have a file of labels for each image. A reader fills in `labels` from
// `labels.file`, and refuses what is wrong by file and line.
namespace cairn {

/// Pascal VOC's XML.
void read_voc_labels(const DatasetSource& source, ImageLabels& labels);

/// YOLO's lines. Its class numbers name themselves if `classes` has no names.
void read_yolo_labels(const DatasetSource& source, const ClassFile& classes, ImageLabels& labels);

/// Sets the `file` of each image that has one, and warns of label files and images that are left
/// over. `other_folder` is one more place to look in. A source that is a list has only some of its
/// folders' images.
void find_label_files(const DatasetSource& source, const Path& root,
                      const std::optional<Path>& other_folder, std::vector<ImageLabels>& images);

}  // namespace cairn
