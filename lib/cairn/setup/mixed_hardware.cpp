#include "cairn/setup/mixed_hardware.h"

#include <algorithm>

namespace cairn {
namespace {

/// "rank 2", or "ranks 0-3, 6".
std::string name_ranks(const std::vector<size_t>& ranks) {
  std::vector<std::string> spans;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    spans.push_back(first == last ? cat(ranks[first]) : cat(ranks[first], "-", ranks[last]));
  }
  return cat(ranks.size() > 1 ? "ranks " : "rank ", join(spans, ", "));
}

}  // namespace

std::string merge_rank_layouts(const std::vector<Layout>& layouts, const TrainConfig& train,
                               Layout& merged) {
  std::string differences;
  const auto merge = [&](const std::string& name, auto member) {
    std::map<std::string, std::vector<size_t>> holders;
    for (size_t rank = 0; rank < layouts.size(); ++rank) {
      holders[std::optional<std::string>(layouts[rank].*member).value_or("")].push_back(rank);
    }
    if (holders.size() == 1) return;
    std::vector<std::string> parts;
    parts.reserve(holders.size());
    for (const auto& [value, ranks] : holders) {
      parts.push_back(cat(value.empty() ? "none" : value, " (", name_ranks(ranks), ")"));
    }
    merged.*member = join(parts, "; ");
    differences += cat("\n  ", name, ": ", join(parts, "; "));
  };
  merge("build", &Layout::build);
  merge("hardware", &Layout::hardware);
  merge("libraries", &Layout::libraries);
  merge("processor", &Layout::processor);
  merge("variables", &Layout::variables);
  if (differences.empty()) return "";
  return cat("the ranks are not alike, and may round differently:", differences,
             train.is_any_layout()
                 ? "\nSo another number of ranks will give other bits."
                 : "\nA resume is bit for bit only if each rank gets what it has now.");
}

}  // namespace cairn
