#include <algorithm>
#include <span>
#include <utility>

#include "cairn/core/host.h"
#include "cairn/core/parallel.h"
#include "cairn/core/stopwatch.h"
#include "cairn/data/audit/audit.h"

namespace cairn {
namespace {

/// Calls `use` with each run of two or more samples whose hashes agree above `low_bits`.
void for_each_run(std::span<const HashedSample> sorted, unsigned low_bits,
                  const std::function<void(std::span<const HashedSample>)>& use) {
  for (size_t start = 0, end = 0; start < sorted.size(); start = end) {
    while (end < sorted.size() && sorted[end].hash >> low_bits == sorted[start].hash >> low_bits) {
      ++end;
    }
    if (end - start > 1) use(sorted.subspan(start, end - start));
  }
}

bool have_same_labels(const AuditedData& data, const SamplePlace& one, const SamplePlace& other) {
  if (data.labels != Labels::kBoxes) {
    return one.data->labels(one.index) == other.data->labels(other.index);
  }
  const auto fields = [](const Box& box) {
    return std::tuple(box.left, box.top, box.right, box.bottom, box.label);
  };
  return std::ranges::equal(one.data->boxes(one.index), other.data->boxes(other.index), {}, fields,
                            fields);
}

/// Returns the samples that share their file's length with another. Those that share a name too
/// come first, and then those that may be in both splits.
std::vector<HashedSample> possible_copies(const AuditedData& data) {
  constexpr unsigned kKeyBits = 32;
  std::vector<HashedSample> all(static_cast<size_t>(data.size()));
  for (int64_t sample = 0; HashedSample& entry : all) {
    const SamplePlace place = data.at(sample);
    entry = {.hash = uint64_t{place.data->stored_bytes(place.index)} << kKeyBits |
                     place.data->split_key(place.index),
             .sample = sample++};
  }
  std::ranges::sort(all);
  enum Urgency : uint8_t { kSameName, kBothSplits, kOneSplit, kUnique };
  std::vector<Urgency> urgency(all.size(), kUnique);
  const auto mark = [&](std::span<const HashedSample> run, Urgency level) {
    for (const HashedSample& entry : run) urgency[static_cast<size_t>(entry.sample)] = level;
  };
  for_each_run(all, kKeyBits, [&](std::span<const HashedSample> run) {
    const auto [first, last] = std::ranges::minmax(run, {}, &HashedSample::sample);
    mark(run, first.sample < data.train_size() && last.sample >= data.train_size() ? kBothSplits
                                                                                   : kOneSplit);
  });
  for_each_run(all, 0, [&](std::span<const HashedSample> run) { mark(run, kSameName); });
  const auto urgency_of = [&](const HashedSample& entry) {
    return urgency[static_cast<size_t>(entry.sample)];
  };
  std::erase_if(all, [&](const HashedSample& entry) { return urgency_of(entry) == kUnique; });
  std::ranges::stable_sort(all, {}, urgency_of);
  return all;
}

}  // namespace

std::vector<HashedSample> hash_possible_copies(const AuditedData& data) {
  constexpr int64_t kMaxSamples = 50'000'000;
  constexpr double kMaxSeconds = 2;
  constexpr int64_t kUnread = -1;
  if (data.labels == Labels::kNone && (data.train == nullptr || data.val == nullptr)) return {};
  std::vector<HashedSample> hashes;
  if (data.size() <= kMaxSamples) hashes = possible_copies(data);
  const Stopwatch watch;
  for_each_in_parallel(std::ssize(hashes), std::clamp(usable_cores(), 2, 16), [&](int64_t number) {
    HashedSample& entry = hashes[static_cast<size_t>(number)];
    const int64_t sample = std::exchange(entry.sample, kUnread);
    if (watch.seconds() > kMaxSeconds) return;
    data.bind_thread();
    try {
      entry = {.hash = data.at(sample).data->content_hash(data.at(sample).index), .sample = sample};
    } catch (const std::exception&) {
      return;  // Training reports it, by the policy for bad images.
    }
  });
  if (watch.seconds() > kMaxSeconds || data.size() > kMaxSamples) {
    log::info(
        "data: there are too many images to look for all copies now; `cairn data check` does");
  }
  std::erase_if(hashes, [](const HashedSample& entry) { return entry.sample == kUnread; });
  return hashes;
}

void audit_copies(const AuditedData& data, std::vector<HashedSample> hashes) {
  Findings leaks;
  Findings conflicts;
  Findings repeats;
  std::ranges::sort(hashes);
  for_each_run(hashes, 0, [&](std::span<const HashedSample> run) {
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
