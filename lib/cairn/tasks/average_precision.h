#pragma once

#include <array>
#include <optional>
#include <vector>

#include "cairn/image/box.h"

namespace cairn {

/// COCO's mean average precision, over all areas.
class AveragePrecision {
 public:
  /// Intersections over union, from 0.5 to 0.95.
  static constexpr size_t kThresholds = 10;

  explicit AveragePrecision(size_t classes) : classes_(classes) {}

  /// `found` has the best first, and only 100 of each class count. Of equal scores, that of the
  /// earlier image ranks higher.
  void add_image(const std::vector<Detection>& found, const std::vector<Box>& objects);

  /// Returns the class's average precision at each threshold, or nothing if it has no objects.
  std::optional<std::array<double, kThresholds>> of_class(size_t label);
  int64_t objects_of(size_t label) const { return classes_.at(label).objects; }

  /// For each threshold, the mean over the classes that have objects, or 0 if none has.
  std::array<double, kThresholds> means();

 private:
  struct ScoredMatch {
    float score = 0;
    // A bit for each threshold.
    uint16_t hits = 0;
    uint16_t excused = 0;
  };

  struct ClassTally {
    int64_t objects = 0;
    std::vector<ScoredMatch> matches;
  };

  static double precision_of(const ClassTally& tally, size_t threshold);

  std::vector<ClassTally> classes_;
};

}  // namespace cairn
