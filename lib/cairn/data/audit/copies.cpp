#include <algorithm>
#include <span>

#include "cairn/data/audit/audit.h"

namespace cairn {
namespace {

/// Calls `use` with each run of two or more samples whose hashes agree.
void for_each_run(std::span<const HashedSample> sorted,
                  const std::function<void(std::span<const HashedSample>)>& use) {
  for (size_t start = 0, end = 0; start < sorted.size(); start = end) {
    while (end < sorted.size() && sorted[end].hash == sorted[start].hash) {
      ++end;
    }
    if (end - start > 1) use(sorted.subspan(start, end - start));
  }
}

bool have_same_labels(const AuditedData& data, const SamplePlace& one, const SamplePlace& other) {
  if (data.labels == Labels::kNumbers) {
    return Json(one.data->targets(one.index)).dump() ==
           Json(other.data->targets(other.index)).dump();
  }
  if (data.labels == Labels::kMask) return true;  // Reading them could fail, for a mere warning.
  if (data.labels != Labels::kBoxes) {
    return one.data->labels(one.index) == other.data->labels(other.index);
  }
  const auto fields = [](const Box& box) {
    return std::tuple(box.left, box.top, box.right, box.bottom, box.label);
  };
  return std::ranges::equal(one.data->boxes(one.index), other.data->boxes(other.index), {}, fields,
                            fields);
}

}  // namespace

void audit_copies(const AuditedData& data, std::vector<HashedSample> hashes) {
  Findings leaks;
  Findings conflicts;
  Findings repeats;
  std::ranges::sort(hashes);
  for_each_run(hashes, [&](std::span<const HashedSample> run) {
    const SamplePlace first = data.at(run.front().sample);
    for (const HashedSample& entry : run.subspan(1)) {
      const SamplePlace copy = data.at(entry.sample);
      if (run.front().sample < data.train_size() && entry.sample >= data.train_size()) {
        leaks.add(copy, " (", first, ")");
      } else if (data.labels != Labels::kNone) {
        (have_same_labels(data, first, copy) ? repeats : conflicts).add(copy, " (", first, ")");
      }
    }
  });
  leaks.warn(cat(counted(leaks.count(), "validation image is", "validation images are"),
                 " in the training data too, which makes the scores too good"),
             "remove each from one side");
  conflicts.warn("these images come again with other labels", "keep the right one of each pair");
  repeats.warn("these images come again, and so count twice", "remove the copies");
}

}  // namespace cairn
