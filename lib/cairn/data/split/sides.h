#pragma once

#include "cairn/data/split/hash_ledger.h"

namespace cairn {

/// The side of each sample of `data.train`, as a letter.
enum Side : char { kTrains = 't', kValidates = 'v', kLeftOut = '-' };

/// Divides the samples of `data.train` so that nothing which is scored is trained on. `val` is the
/// data of `data.val`, and is null if `data.val_split` is to hold some out. `data.split_by` must be
/// resolved then.
std::string choose_sides(const DatasetSource& source, const Dataset& train, const Dataset* val,
                         HashLedger& ledger);

}  // namespace cairn
