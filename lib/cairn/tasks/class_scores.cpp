#include "cairn/tasks/class_scores.h"

namespace cairn {

double ClassScores::mean(double (Tally::*score)() const) const {
  double sum = 0;
  double count = 0;
  for (const Tally& tally : tallies_) {
    sum += (tally.*score)();
    if (tally.actual + tally.predicted > 0) ++count;
  }
  return sum / std::max(count, 1.0);
}

Json ClassScores::per_class(const ClassList& classes) const {
  Json rows = Json::array();
  for (size_t label = 0; label < classes.size(); ++label) {
    const Tally& tally = tallies_.at(label);
    rows.push_back({{"name", classes[label]},
                    {"samples", tally.actual},
                    {"precision", tally.precision()},
                    {"recall", tally.recall()},
                    {"f1", tally.f1()}});
  }
  return rows;
}

}  // namespace cairn
