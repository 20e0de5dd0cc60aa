#include "cairn/dist/weight_exchange.h"

#include <ATen/ops/_foreach_copy.h>

#include <ATen/ops/zeros.h>

#include <map>

namespace cairn {

WeightExchange::WeightExchange(const ParameterTable& table, const GradientBuckets& gradients,
                               ProcessGroup& group)
    : group_(group) {
  std::vector<std::map<int, std::vector<at::Tensor>>> by_bucket(gradients.buckets().size());
  int64_t count = 0;
  for (const Parameter& row : table) {
    if (!row.owner) continue;
    by_bucket[row.bucket][*row.owner].push_back(flat_view(row.tensor));
    ++count;
  }
  for (size_t bucket = 0; bucket < by_bucket.size(); ++bucket) {
    const at::Tensor& room = gradients.buckets()[bucket].flat;
    int64_t end = 0;
    for (const auto& [owner, weights] : by_bucket[bucket]) {
      const int64_t first = end;
      std::vector<at::Tensor> places;
      for (const at::Tensor& weight : weights) {
        places.push_back(room.narrow(0, end, weight.numel()));
        end += weight.numel();
      }
      messages_.push_back({.owner = owner,
                           .flat = room.slice(0, first, end),
                           .weights = weights,
                           .places = std::move(places)});
    }
  }
  checksums_ = at::zeros({count}, messages_.front().flat.options().dtype(at::kInt));
}

void WeightExchange::share() const {
  std::vector<Completion> arrivals;
  for (const Message& message : messages_) {
    if (message.owner == group_.rank()) at::_foreach_copy_(message.places, message.weights);
    arrivals.push_back(group_.broadcast_async(message.flat, message.owner));
  }
  for (size_t i = 0; const Message& message : messages_) {
    arrivals[i++]();
    if (message.owner != group_.rank()) at::_foreach_copy_(message.weights, message.places);
  }
}

const at::Tensor& WeightExchange::checksums() const {
  std::vector<at::Tensor> weights;
  for (const Message& message : messages_) {
    weights.insert(weights.end(), message.weights.begin(), message.weights.end());
  }
  sum_words(weights, checksums_);
  return checksums_;
}

}  // namespace cairn
