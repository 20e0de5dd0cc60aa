#pragma once

#include "cairn/core/json.h"
#include "cairn/data/file_list.h"

namespace cairn {

/// Precision, recall and F1 of each class, in percent. As in scikit-learn, one that would divide by
/// zero is 0.
class ClassScores {
 public:
  struct Tally {
    double precision() const { return percent(hits, predicted); }
    double recall() const { return percent(hits, actual); }
    double f1() const { return percent(2 * hits, predicted + actual); }

    void add(bool is_actual, bool is_predicted) {
      actual += is_actual ? 1 : 0;
      predicted += is_predicted ? 1 : 0;
      hits += is_actual && is_predicted ? 1 : 0;
    }

    int64_t hits = 0;
    int64_t actual = 0;
    int64_t predicted = 0;
  };

  explicit ClassScores(size_t classes) : tallies_(classes) {}

  Tally& operator[](size_t label) { return tallies_.at(label); }

  /// Returns the mean of a score over the classes that occur or are predicted.
  double mean(double (Tally::*score)() const) const;

  /// Returns an object for each class, with its `name`, its `samples` and its three scores.
  Json per_class(const ClassList& classes) const;

 private:
  static double percent(int64_t part, int64_t whole) {
    return whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
  }

  std::vector<Tally> tallies_;
};

}  // namespace cairn
