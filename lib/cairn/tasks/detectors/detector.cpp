#include "cairn/tasks/detectors/detector.h"

#include "cairn/models/architectures.h"

namespace cairn {

const DetectorFactory& find_detector(const Config& config) {
  static const std::vector kAll{ssd_detector(), yolov5_detector()};
  return find_named(kAll, find_architecture(config).detector, config, "model.name");
}

}  // namespace cairn
