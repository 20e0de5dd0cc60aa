#pragma once

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

// What the files of YOLOv5 and of torchvision's SSDlite say beside their tensors.
namespace cairn {

/// Gives the keys that the user has not set the values that such a `model.weights` needs. It
/// refuses a YOLO network that is not `model.name`.
void take_settings_of_detector(FileSystem& files, Config& config);

/// Returns the names of the classes in a YOLOv5 file. It is empty for any other source.
std::vector<std::string> classes_of_detector(FileSystem& files, const std::string& source);

}  // namespace cairn
