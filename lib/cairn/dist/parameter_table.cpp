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

}  // namespace cairn
