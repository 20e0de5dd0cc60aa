#include "cairn/tasks/average_precision.h"

#include <map>

namespace cairn {
namespace {

/// The object that a box overlaps most and by at least `least`, among those not yet `taken` at
/// this `bit`.
std::optional<size_t> best_free_object(const Box& box, const std::vector<Box>& objects,
                                       const std::vector<uint16_t>& taken, uint16_t bit,
                                       float least) {
  std::optional<size_t> best;
  for (size_t i = 0; i < objects.size(); ++i) {
    if (objects[i].label != box.label || objects[i].is_ignored || (taken[i] & bit) != 0) continue;
    if (const float iou = box.iou(objects[i]); iou >= least) {
      least = iou;
      best = i;
    }
  }
  return best;
}

}  // namespace

void AveragePrecision::add_image(const std::vector<Detection>& found,
                                 const std::vector<Box>& objects) {
  for (const Box& object : objects) {
    if (!object.is_ignored) ++classes_.at(static_cast<size_t>(object.label)).objects;
  }
  std::vector<uint16_t> taken(objects.size());
  constexpr int kMaxPerClass = 100;
  std::map<int32_t, int> seen;
  for (const Detection& detection : found) {
    const Box& box = detection.box;
    if (++seen[box.label] > kMaxPerClass) continue;
    float in_crowd = 0;
    for (const Box& object : objects) {
      if (!object.is_ignored || object.label != box.label) continue;
      in_crowd = std::max(in_crowd, box.overlap(object) / box.area());
    }
    ScoredMatch guess{.score = detection.score};
    for (size_t threshold = 0; threshold < kThresholds; ++threshold) {
      const auto bit = static_cast<uint16_t>(1U << threshold);
      const auto least = static_cast<float>(0.5 + 0.05 * static_cast<double>(threshold));
      if (const auto object = best_free_object(box, objects, taken, bit, least)) {
        taken[*object] |= bit;
        guess.hits |= bit;
      } else if (in_crowd >= least) {
        guess.excused |= bit;
      }
    }
    classes_.at(static_cast<size_t>(box.label)).matches.push_back(guess);
  }
}

/// The mean, over 101 recalls, of the best precision at that recall or a higher one.
double AveragePrecision::precision_of(const ClassTally& tally, size_t threshold) {
  constexpr int kRecallSteps = 100;
  std::vector<double> precisions;  // At each hit.
  double counted = 0;
  for (const ScoredMatch& guess : tally.matches) {
    if ((guess.excused >> threshold & 1U) == 0) ++counted;
    if ((guess.hits >> threshold & 1U) != 0) {
      precisions.push_back(static_cast<double>(precisions.size() + 1) / counted);
    }
  }
  double sum = 0;
  double best = 0;
  for (int step = kRecallSteps; step >= 0; --step) {
    for (;
         !precisions.empty() &&
         static_cast<double>(precisions.size()) / static_cast<double>(tally.objects) >= step * 0.01;
         precisions.pop_back()) {
      best = std::max(best, precisions.back());
    }
    sum += best;
  }
  return sum / (kRecallSteps + 1);
}

std::optional<std::array<double, AveragePrecision::kThresholds>> AveragePrecision::of_class(
    size_t label) {
  ClassTally& tally = classes_.at(label);
  if (tally.objects == 0) return std::nullopt;
  std::ranges::stable_sort(tally.matches, std::greater(), &ScoredMatch::score);
  std::array<double, kThresholds> precisions{};
  for (size_t threshold = 0; double& value : precisions) value = precision_of(tally, threshold++);
  return precisions;
}

std::array<double, AveragePrecision::kThresholds> AveragePrecision::means() {
  const auto present =
      std::ranges::count_if(classes_, [](const ClassTally& tally) { return tally.objects > 0; });
  std::array<double, kThresholds> sums{};
  for (size_t label = 0; label < classes_.size(); ++label) {
    const auto precisions = of_class(label);
    if (!precisions) continue;
    for (size_t threshold = 0; threshold < kThresholds; ++threshold) {
      sums.at(threshold) += precisions->at(threshold) / static_cast<double>(present);
    }
  }
  return sums;
}

}  // namespace cairn
