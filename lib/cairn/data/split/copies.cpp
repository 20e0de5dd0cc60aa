#include "cairn/data/split/copies.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "cairn/core/hash.h"
#include "cairn/core/host.h"
#include "cairn/data/audit/audit.h"
#include "cairn/data/bad_images.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

bool has_at_most(const std::vector<const Dataset*>& datasets, int64_t images, int64_t bytes) {
  for (const Dataset* data : datasets) {
    images -= data->size();
    for (int64_t index = 0; images >= 0 && index < data->size(); ++index) {
      bytes -= data->stored_bytes(index);
    }
  }
  return images >= 0 && bytes >= 0;
}

std::vector<uint64_t> hash_pixels(const Dataset& data) {
  std::vector<uint64_t> hashes(static_cast<size_t>(data.size()));
  for_each_watched(data.size(), usable_cores(), [&](int64_t index) {
    try {
      hashes[static_cast<size_t>(index)] = hash_of_pixels(data.image(index));
    } catch (const BadImage&) {
      return;  // Training deals with it as data.bad_images says.
    }
  });
  return hashes;
}

/// Images that have no file can only be compared by reading them all, which a long video rules out.
bool has_few_pixels(const Dataset& data) {
  constexpr int64_t kMaxBytes = int64_t{1} << 30;
  try {
    return std::ssize(data.image(0).bytes()) * data.size() <= kMaxBytes;
  } catch (const BadImage&) {
    return false;
  }
}

/// Returns the hash of each file that shares its length with one that it could be a copy of, and
/// otherwise 0.
std::vector<uint64_t> hash_candidates(const std::vector<const Dataset*>& datasets,
                                      HashLedger& ledger) {
  std::vector<std::unordered_map<uint32_t, int64_t>> lengths(datasets.size());
  for (size_t i = 0; i < datasets.size(); ++i) {
    for (int64_t index = 0; index < datasets[i]->size(); ++index) {
      ++lengths[i][datasets[i]->stored_bytes(index)];
    }
  }
  const bool compares_pixels =
      std::ranges::all_of(lengths, [](const auto& own) { return own.contains(0); }) &&
      std::ranges::all_of(datasets, [](const Dataset* data) { return has_few_pixels(*data); });
  std::vector<uint64_t> hashes;
  for (size_t i = 0; i < datasets.size(); ++i) {
    const Dataset& data = *datasets[i];
    const auto& rivals = lengths[datasets.size() - 1 - i];
    std::vector<int64_t> candidates;
    for (int64_t index = 0; index < data.size(); ++index) {
      const auto same = rivals.find(data.stored_bytes(index));
      if (same != rivals.end() && (datasets.size() > 1 || same->second > 1) &&
          (same->first > 0 || compares_pixels)) {
        candidates.push_back(index);
      }
    }
    const size_t first = hashes.size();
    hashes.resize(first + static_cast<size_t>(data.size()));
    const std::vector<uint64_t> found = ledger.hashes_of(data, candidates);
    for (size_t k = 0; k < found.size(); ++k) {
      hashes[first + static_cast<size_t>(candidates[k])] = found[k];
    }
  }
  return hashes;
}

}  // namespace

bool is_quick_to_decode(const std::vector<const Dataset*>& datasets) {
  return has_at_most(datasets, 2000, int64_t{32} << 20);
}

std::vector<int64_t> find_copies(const Dataset& data, const Dataset* other, HashLedger& ledger) {
  std::vector datasets{&data};
  if (other != nullptr) datasets.push_back(other);
  std::vector<uint64_t> hashes;
  if (is_quick_to_decode(datasets) && (data.stored_bytes(0) > 0 || has_few_pixels(data))) {
    for (const Dataset* one : datasets) {
      std::ranges::copy(hash_pixels(*one), std::back_inserter(hashes));
    }
  } else {
    hashes = hash_candidates(datasets, ledger);
  }
  std::vector<int64_t> firsts(hashes.size());
  std::unordered_map<uint64_t, int64_t> seen;
  for (int64_t sample = 0; const uint64_t hash : hashes) {
    firsts[static_cast<size_t>(sample)] =
        hash == 0 ? sample : seen.emplace(hash, sample).first->second;
    ++sample;
  }
  return firsts;
}

std::string hash_contents(const Dataset& data, HashLedger& ledger) {
  const bool is_small = has_at_most({&data}, 20'000, int64_t{256} << 20);
  std::vector<int64_t> watched;
  for (int64_t index = 0; index < data.size(); ++index) {
    if (data.stored_stamp(index) != 0 &&
        (is_small || keeps_length_when_edited(data.sample_name(index)))) {
      watched.push_back(index);
    }
  }
  if (watched.empty()) return "";
  const std::vector<uint64_t> hashes = ledger.hashes_of(data, watched);
  return hash_hex({reinterpret_cast<const char*>(hashes.data()), hashes.size() * sizeof(uint64_t)});
}

}  // namespace cairn
