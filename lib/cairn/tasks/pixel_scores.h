#pragma once

#include <span>

#include "cairn/core/json.h"
#include "cairn/data/file_list.h"

namespace cairn {

/// IoU and Dice of each class, from 0 to 1, over pooled pixels.
class PixelScores {
 public:
  /// A row has three counts for each class: the hits, the actual and the predicted pixels. Floats
  /// hold those of a window exactly.
  static constexpr int64_t kCountsPerClass = 3;

  /// Counts the pixels that are not ignored into a row of zeros.
  static void count(std::span<const int16_t> truth, std::span<const int16_t> found,
                    std::span<float> row);

  explicit PixelScores(size_t classes) : counts_(classes) {}
  void add(const float* row);

  /// These are over the classes that occur or are predicted, as in scikit-learn.
  double mean_iou() const { return mean(&Counts::iou); }
  double mean_dice() const { return mean(&Counts::dice); }
  double accuracy() const;

  /// Returns an object for each class, with its `name`, its `pixels` and its two scores.
  Json per_class(const ClassList& classes) const;

 private:
  struct Counts {
    bool occurs() const { return actual + predicted > 0; }
    double iou() const { return hits / (actual + predicted - hits); }
    double dice() const { return 2 * hits / (actual + predicted); }

    double hits = 0;
    double actual = 0;
    double predicted = 0;
  };

  double mean(double (Counts::*score)() const) const;

  std::vector<Counts> counts_;
};

}  // namespace cairn
