#include "cairn/dist/parameter_table.h"

#include <algorithm>
#include <ranges>

namespace cairn {

void place_in_buckets(ParameterTable& table, int64_t bucket_bytes) {
  // Backward reaches the last parameters first. A small first bucket starts the traffic early.
  constexpr int64_t kFirstBucketBytes = int64_t{1} << 20;
  int64_t room = std::min(bucket_bytes, kFirstBucketBytes);
  size_t bucket = 0;
  for (Parameter& row : std::views::reverse(table)) {
    if (!row.is_trained()) continue;
    if (room <= 0) {
      room = bucket_bytes;
      ++bucket;
    }
    row.bucket = bucket;
    room -= static_cast<int64_t>(row.tensor.nbytes());
  }
}

void assign_owners(ParameterTable& table, int rank, int64_t ranks) {
  struct Share {
    int64_t size = 0;
    std::vector<Parameter*> rows;
  };
  std::vector<Parameter*> rows;
  for (Parameter& row : table) {
    if (row.is_trained()) rows.push_back(&row);
  }
  // The largest goes first, and each to the share that is smallest so far.
  std::ranges::stable_sort(rows, std::greater(),
                           [](const Parameter* row) { return row->tensor.numel(); });
  std::vector<Share> shares(static_cast<size_t>(ranks));
  for (Parameter* row : rows) {  // NOLINT(misc-const-correctness): its share changes it
    Share& share = *std::ranges::min_element(shares, {}, &Share::size);
    share.size += row->tensor.numel();
    share.rows.push_back(row);
  }
  std::ranges::stable_sort(shares, std::greater(), &Share::size);
  for (int owner = 0; const Share& share : shares) {
    for (Parameter* row : share.rows) {
      row->owner = ranks > 1 ? std::optional(owner) : std::nullopt;
      row->is_own = ranks == 1 || owner == rank;
    }
    ++owner;
  }
}

}  // namespace cairn
