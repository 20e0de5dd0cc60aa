#pragma once

#include <unordered_map>

#include "cairn/data/dataset.h"

namespace cairn {

/// Remembers the hashes of image files by their stamps, so that a later start need not read the
/// files. It changes no result. One thread may use it.
class HashLedger {
 public:
  /// Loads what the user's cache and the run folder have for the config's data.
  HashLedger(FileSystem& files, const Config& config, const std::optional<Path>& run_folder);

  /// Returns the `content_hash` of each of those samples, or 0 for a bad image. It saves what it
  /// has found each minute.
  std::vector<uint64_t> hashes_of(const Dataset& data, const std::vector<int64_t>& samples);

  /// Saves the hashes that were asked for, if reading their files took a while.
  void save();

 private:
  FileSystem& files_;
  std::vector<Path> paths_;
  std::unordered_map<uint64_t, uint64_t> loaded_;
  std::unordered_map<uint64_t, uint64_t> used_;
  uint64_t unsaved_bytes_ = 0;
};

}  // namespace cairn
