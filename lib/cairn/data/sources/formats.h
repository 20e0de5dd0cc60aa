#pragma once

#include "cairn/data/dataset.h"
#include "cairn/data/sources/label_lists.h"

namespace cairn {

// The built-in formats.

/// A folder with a folder of images for each class, or with any images if no labels are needed.
DatasetFormat class_folders_format();
/// A folder of images, with a mask for each in another folder.
DatasetFormat mask_folders_format();
/// A table of paths and labels.
DatasetFormat csv_format();
/// An IDX file of images. The labels are in the file with "labels" for "images" in its name.
DatasetFormat idx_format();
/// The binary version of CIFAR-10 or CIFAR-100: its folder, or one of its files.
DatasetFormat cifar_format();
/// Frames in an HDF5 file: one array, or a group with one for each trial.
DatasetFormat hdf5_format();
/// Boxes in COCO's JSON.
DatasetFormat coco_format();
/// A folder or a list of images, each with its boxes in YOLO's text or VOC's XML.
DatasetFormat label_files_format();
/// Tar or Parquet shards: a folder, a file, a pattern, or a list of those.
DatasetFormat shards_format();
/// A map-style dataset that a Python file defines, as FILE.py:NAME.
DatasetFormat python_format();
/// Several sources as one: a list of paths, or those that a YOLO data.yaml or a Darknet .data
/// names.
DatasetFormat source_list_format();

/// Returns a dataset of the files in a packed `FileList`, whose paths start from `root`. With
/// `label_sets`, a file's label is the number of its set of classes. With `groups`, each file has
/// one.
std::unique_ptr<Dataset> open_file_dataset(const DatasetSource& source, Path root,
                                           std::string listing, LabelSets label_sets = {},
                                           std::vector<std::string> groups = {});

}  // namespace cairn
