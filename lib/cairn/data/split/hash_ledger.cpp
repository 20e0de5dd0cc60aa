#include "cairn/data/split/hash_ledger.h"

#include <array>
#include <span>

#include "cairn/core/hash.h"
#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/core/stopwatch.h"
#include "cairn/data/bad_images.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/sections.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

using LedgerEntries = std::vector<std::array<uint64_t, 2>>;

}  // namespace

HashLedger::HashLedger(FileSystem& files, const Config& config,
                       const std::optional<Path>& run_folder)
    : files_(files) {
  const std::string name =
      cat("images-", hash_hex(config.data.train + config.data.val.value_or("")), ".hashes");
  paths_.push_back(index_folder(config.data) / name);
  if (run_folder) paths_.push_back(*run_folder / name);
  for (const Path& path : paths_) {
    try {
      if (!files.is_file(path)) continue;
      const std::string bytes = read_file(files, path, uint64_t{1} << 40U);
      std::string_view rest = bytes;
      const auto entries = take_section<LedgerEntries>(rest);
      if (rest != hash_hex(std::string_view(bytes).substr(0, bytes.size() - rest.size()))) continue;
      for (const auto& [stamp, hash] : entries) loaded_.emplace(stamp, hash);
    } catch (const Error& error) {
      log::info("data: ", path, " is of no use: ", error.what());
    }
  }
}

std::vector<uint64_t> HashLedger::hashes_of(const Dataset& data,
                                            const std::vector<int64_t>& samples) {
  constexpr size_t kAtOnce = 4096;
  constexpr double kSecondsBetweenSaves = 60;
  std::vector<uint64_t> hashes(samples.size());
  std::vector<size_t> unknown;
  for (size_t i = 0; i < samples.size(); ++i) {
    const auto known = loaded_.find(data.stored_stamp(samples[i]));
    if (known == loaded_.end()) {
      unknown.push_back(i);
    } else {
      hashes[i] = used_[known->first] = known->second;
    }
  }
  Stopwatch since_save;
  for (size_t first = 0; first < unknown.size(); first += kAtOnce) {
    const auto part = std::span(unknown).subspan(first, std::min(kAtOnce, unknown.size() - first));
    for_each_watched(std::ssize(part), listing_threads(), [&](int64_t number) {
      const size_t i = part[static_cast<size_t>(number)];
      try {
        hashes[i] = data.content_hash(samples[i]);
      } catch (const BadImage&) {
        hashes[i] = 0;  // Training deals with it as data.bad_images says.
      }
    });
    for (const size_t i : part) {
      const uint64_t stamp = data.stored_stamp(samples[i]);
      if (stamp == 0 || hashes[i] == 0) continue;
      loaded_[stamp] = used_[stamp] = hashes[i];
      constexpr uint64_t kCostOfOpening = 16 << 10;
      unsaved_bytes_ += data.stored_bytes(samples[i]) + kCostOfOpening;
    }
    if (since_save.seconds() < kSecondsBetweenSaves) continue;
    log::info("data: ", first + part.size(), " of ", unknown.size(),
              " images are compared, which is done once");
    save();
    since_save.restart();
  }
  return hashes;
}

void HashLedger::save() {
  constexpr uint64_t kQuickToRead = uint64_t{64} << 20U;
  if (unsaved_bytes_ < kQuickToRead) return;
  unsaved_bytes_ = 0;
  LedgerEntries entries;
  entries.reserve(used_.size());
  for (const auto& [stamp, hash] : used_) entries.push_back({stamp, hash});
  std::string bytes;
  pack_section(bytes, entries);
  bytes += hash_hex(bytes);
  for (const Path& path : paths_) {
    try {
      make_lasting_folders(files_, path.parent_path());
      replace_file(files_, path, bytes);
    } catch (const Error& error) {
      log::warn("a later start may have to read the images again, because ", error.what());
    }
  }
}

}  // namespace cairn
