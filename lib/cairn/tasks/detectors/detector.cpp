#include "cairn/tasks/detectors/detector.h"

namespace cairn {

const std::vector<DetectorFactory>& detector_factories() {
  static const std::vector kAll{ssd_detector(), yolov5_detector()};
  return kAll;
}

const DetectorFactory& find_detector(const Config& config) {
  for (const DetectorFactory& factory : detector_factories()) {
    if (config.model.name.starts_with(factory.family)) return factory;
  }
  return detector_factories().front();
}

void resolve_detector_settings(Config& config, const Config* saved) {
  constexpr int64_t kEmptyNegatives = 12;
  const DetectorFactory& factory = find_detector(config);
  if (!config.data.letterbox) config.data.letterbox = factory.letterboxes;
  if (!config.train.empty_negatives &&
      std::ranges::count(factory.own_keys, "train.empty_negatives") > 0) {
    config.train.empty_negatives =
        saved == nullptr ? kEmptyNegatives : saved->train.empty_negatives.value_or(0);
  }
}

}  // namespace cairn
