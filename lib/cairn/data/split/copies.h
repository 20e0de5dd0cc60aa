#pragma once

#include "cairn/data/split/hash_ledger.h"

namespace cairn {

/// Returns for each sample the first one that has the same image, which is usually itself. Samples
/// are numbered through `data` and then `other`. With `other`, it looks only for copies between the
/// two.
///
/// It compares small datasets by their pixels, and others by their files. No result depends on a
/// clock.
std::vector<int64_t> find_copies(const Dataset& data, const Dataset* other, HashLedger& ledger);

/// Whether datasets with that many images and bytes are decoded whole at a start.
bool is_quick_to_decode(const std::vector<const Dataset*>& datasets);

/// Returns a hash of the files that could change without changing the fingerprint, or "" if there
/// are none. Those are all files of a small dataset, and otherwise those that are not compressed.
std::string hash_contents(const Dataset& data, HashLedger& ledger);

}  // namespace cairn
