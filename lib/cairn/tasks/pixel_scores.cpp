#include "cairn/tasks/pixel_scores.h"

#include <utility>

namespace cairn {

void PixelScores::count(std::span<const int16_t> truth, std::span<const int16_t> found,
                        std::span<float> row) {
  const auto is_class = [classes = std::ssize(row) / kCountsPerClass](int16_t label) {
    return label >= 0 && label < classes;
  };
  const auto place = [](int16_t label) { return static_cast<size_t>(label * kCountsPerClass); };
  for (size_t pixel = 0; pixel < truth.size(); ++pixel) {
    if (!is_class(truth[pixel]) || !is_class(found[pixel])) continue;
    row[place(truth[pixel])] += truth[pixel] == found[pixel] ? 1.0F : 0.0F;
    ++row[place(truth[pixel]) + 1];
    ++row[place(found[pixel]) + 2];
  }
}

void PixelScores::add(const float* row) {
  for (Counts& counts : counts_) {
    counts.hits += *row++;
    counts.actual += *row++;
    counts.predicted += *row++;
  }
}

double PixelScores::mean(double (Counts::*score)() const) const {
  double sum = 0;
  double classes = 0;
  for (const Counts& counts : counts_) {
    if (!counts.occurs()) continue;
    sum += (counts.*score)();
    ++classes;
  }
  return sum / classes;
}

double PixelScores::accuracy() const {
  Counts all;
  for (const Counts& counts : counts_) {
    all.hits += counts.hits;
    all.actual += counts.actual;
  }
  return all.hits / all.actual;
}

Json PixelScores::per_class(const ClassList& classes) const {
  Json rows = Json::array();
  for (const Counts& counts : counts_) {
    rows.push_back({{"name", classes.at(rows.size())},
                    {"pixels", static_cast<int64_t>(counts.actual)},
                    {"dice", counts.occurs() ? Json(counts.dice()) : Json()},
                    {"iou", counts.occurs() ? Json(counts.iou()) : Json()}});
  }
  return rows;
}

}  // namespace cairn
