#include "cairn/dist/parameter_table.h"

#include <algorithm>
#include <numeric>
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

std::vector<int> deal_to_ranks(const std::vector<int64_t>& sizes, int64_t ranks) {
  struct Share {
    int64_t size = 0;
    std::vector<size_t> things;
  };
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  // The largest goes first, and each to the share that is smallest so far.
  std::ranges::stable_sort(order, std::greater(), [&sizes](size_t thing) { return sizes[thing]; });
  std::vector<Share> shares(static_cast<size_t>(ranks));
  for (const size_t thing : order) {
    Share& share = *std::ranges::min_element(shares, {}, &Share::size);
    share.size += sizes[thing];
    share.things.push_back(thing);
  }
  std::ranges::stable_sort(shares, std::greater(), &Share::size);
  std::vector<int> dealt(sizes.size());
  for (int rank = 0; const Share& share : shares) {
    for (const size_t thing : share.things) dealt[thing] = rank;
    ++rank;
  }
  return dealt;
}

void assign_owners(ParameterTable& table, int rank, int64_t ranks) {
  std::vector<int64_t> sizes;
  for (const Parameter& row : table) {
    if (row.is_trained()) sizes.push_back(row.tensor.numel());
  }
  const std::vector<int> owners = deal_to_ranks(sizes, ranks);
  for (size_t place = 0; Parameter& row : table) {
    if (!row.is_trained()) continue;
    const int owner = owners[place++];
    row.owner = ranks > 1 ? std::optional(owner) : std::nullopt;
    row.is_own = ranks == 1 || owner == rank;
  }
}

}  // namespace cairn
