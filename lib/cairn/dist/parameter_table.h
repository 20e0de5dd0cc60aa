#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cairn/device/tensors.h"

namespace cairn {

/// What training does with a tensor.
enum class Role : uint8_t {
  kTrained,  ///< It has a gradient and optimizer state, even while the backbone is frozen.
  kIdle,     ///< It is a parameter that gets no gradient, but that checkpoints hold.
  kFrozen,   ///< It never changes, so only the model's own file has it, and the EMA shares it.
  kBuffer,   ///< A forward pass may change it.
};

/// A row of the table.
struct Parameter {
  std::string name;
  at::Tensor tensor;
  Role role = Role::kTrained;
  bool in_backbone = false;
  /// Whether weight decay applies to it, by timm's rules.
  bool decays = false;
  /// The number of layers after its own. A layer is a numbered block, or all that comes before or
  /// after the blocks.
  int64_t layers_to_head = 0;
  /// For a buffer, the share of its old value that a forward pass leaves. It is empty if the buffer
  /// never changes.
  std::optional<double> retention = std::nullopt;
  /// For a trained tensor, the bucket that its gradient is summed in. Within a bucket, the
  /// gradients lie in the reverse order of the rows.
  size_t bucket = 0;
  /// In a sharded state, the rank that updates a trained tensor, and alone has its optimizer state
  /// and its average. It is empty where every rank does so.
  std::optional<int> owner = std::nullopt;
  /// Whether this rank does so.
  bool is_own = true;

  bool is_trained() const { return role == Role::kTrained; }
};

/// Every tensor of a model: the parameters, and then the buffers. The gradients, the optimizer's
/// state, the EMA and the fused update all follow these rows.
using ParameterTable = std::vector<Parameter>;

/// Deals the trained rows into buckets of about that size. The places follow from the rows and the
/// size alone, so sums keep their order from step to step and from start to start.
void place_in_buckets(ParameterTable& table, int64_t bucket_bytes);

/// Deals things of those sizes evenly to that many ranks, and returns each one's rank. Rank 0 gets
/// the most.
std::vector<int> deal_to_ranks(const std::vector<int64_t>& sizes, int64_t ranks);

/// Deals the trained rows, whole, to that many ranks, as `rank` sees it. With one rank, no row has
/// an owner.
void assign_owners(ParameterTable& table, int rank, int64_t ranks);

}  // namespace cairn
