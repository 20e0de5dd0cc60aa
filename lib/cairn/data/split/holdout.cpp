#include "cairn/data/split/holdout.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "cairn/core/random.h"

namespace cairn {
namespace {

/// Each class gives its share, rounded, but keeps at least one image for training.
std::vector<bool> held_out_by_position(const Dataset& whole, double share, uint64_t key,
                                       Labels labels) {
  const bool has_one_class =
      labels != Labels::kClasses && whole.find_field(Field::Kind::kClass) != nullptr;
  std::vector<std::vector<int64_t>> by_class(std::max<size_t>(whole.classes().size(), 1));
  for (int64_t i = 0; i < whole.size(); ++i) {
    by_class.at(has_one_class ? static_cast<size_t>(whole.label(i)) : 0).push_back(i);
  }
  std::vector<bool> is_held(static_cast<size_t>(whole.size()));
  for (std::vector<int64_t>& all : by_class) {
    std::ranges::sort(
        all, {}, [key](int64_t index) { return random_bits(key, static_cast<uint64_t>(index)); });
    const int64_t count = std::min<int64_t>(std::llround(share * static_cast<double>(all.size())),
                                            std::ssize(all) - 1);
    for (int64_t i = 0; i < count; ++i) {
      is_held[static_cast<size_t>(all[static_cast<size_t>(i)])] = true;
    }
  }
  return is_held;
}

/// Each group draws a number from its own key, and is held out if that is low enough. The lowest
/// always is, and the highest never.
std::vector<bool> held_out_by_draw(const Groups& groups, double share, uint64_t key) {
  std::vector<double> draws;
  draws.reserve(groups.size());
  for (const uint32_t group : groups) draws.push_back(Random(random_bits(key, group)).uniform());
  const auto [lowest, highest] = std::ranges::minmax(draws);
  std::vector<bool> is_held;
  is_held.reserve(draws.size());
  for (const double draw : draws) {
    is_held.push_back(draw < highest && (draw < share || draw == lowest));
  }
  return is_held;
}

/// Deals the groups out in a random order, each to the fold that has the fewest samples of its
/// class.
std::vector<bool> held_out_by_fold(const Dataset& whole, const Groups& groups,
                                   const DataConfig& data, uint64_t key, Labels labels) {
  struct Group {
    uint32_t id = 0;
    int64_t label = 0;
    int64_t samples = 0;
  };
  std::map<uint64_t, Group> in_order;
  for (int64_t index = 0; const uint32_t id : groups) {
    const int64_t label = labels == Labels::kClass ? whole.label(index) : 0;
    ++in_order.try_emplace(random_bits(key, id), Group{.id = id, .label = label})
          .first->second.samples;
    ++index;
  }
  const auto folds = static_cast<size_t>(std::llround(1 / data.val_split.value()));
  std::vector<int64_t> totals(folds);
  std::map<int64_t, std::vector<int64_t>> by_class;
  std::unordered_map<uint32_t, bool> is_held;
  for (const auto& [draw, group] : in_order) {
    std::vector<int64_t>& own = by_class.try_emplace(group.label, folds).first->second;
    size_t fold = 0;
    for (size_t other = 1; other < folds; ++other) {
      if (std::pair(own[other], totals[other]) < std::pair(own[fold], totals[fold])) fold = other;
    }
    own[fold] += group.samples;
    totals[fold] += group.samples;
    is_held[group.id] = std::cmp_equal(fold, data.fold.value());
  }
  std::vector<bool> held;
  held.reserve(groups.size());
  for (const uint32_t id : groups) held.push_back(is_held.at(id));
  return held;
}

}  // namespace

std::vector<bool> hold_out(const Dataset& whole, const Groups& groups, const Config& config,
                           Labels labels) {
  const DataConfig& data = config.data;
  const uint64_t key = random_key(data.split_seed, Purpose::kSplit);
  std::vector<bool> held;
  if (data.fold) {
    held = held_out_by_fold(whole, groups, data, key, labels);
  } else if (data.split_by == "position") {
    held = held_out_by_position(whole, data.val_split.value(), key, labels);
  } else {
    held = held_out_by_draw(groups, data.val_split.value(), key);
  }
  const auto count = std::count(held.begin(), held.end(), true);
  if (count == 0 || count == whole.size()) {
    config.refuse_key("data.val_split", "leaves no image for ",
                      count == 0 ? "validation" : "training",
                      "; change it, or data.split_by, which is ", data.split_by.value());
  }
  return held;
}

}  // namespace cairn
