#pragma once

#include "cairn/data/dataset.h"

// Turns the files of masks, in whatever format they are stored, into masks of classes.
namespace cairn {

/// What the masks of a training set stand for.
struct MaskClasses {
  ClassList names;
  /// The `data.mask_values`, which is empty for class numbers.
  std::vector<std::string> values;
};

/// Reads every mask, and any file that names the classes. It refuses masks that could be read in
/// two ways.
MaskClasses survey_masks(const DatasetSource& source, const Dataset& data);

/// Returns the dataset with a `Field::mask` that is read from its `kMaskFileField`.
std::unique_ptr<Dataset> with_masks(std::unique_ptr<Dataset> data, const Config& config,
                                    ClassList classes);

/// Refuses masks that do not suit the classes or their images, and warns of classes that none has.
void check_masks(const DatasetSource& source, const Dataset& data);

}  // namespace cairn
