#include "cairn/checkpoint/adapt_weights.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "cairn/core/log.h"

namespace cairn {
namespace {

/// Returns the side of a square of that many patches, or 0.
int64_t grid_side(int64_t patches) {
  const int64_t side = patches > 0 ? std::llround(std::sqrt(static_cast<double>(patches))) : 0;
  return side * side == patches ? side : 0;
}

}  // namespace

bool resize_positions(const TensorFile& file, const NamedTensor& into) {
  const auto entry = file.entries().find(into.name);
  const at::Tensor& wanted = into.tensor;
  if (!into.name.ends_with("pos_embed") || entry == file.entries().end()) return false;
  const std::vector<int64_t>& shape = entry->second.shape;
  if (wanted.dim() != 3 || shape.size() != 3 || shape[0] != 1 || wanted.size(0) != 1 ||
      shape[1] == wanted.size(1) || shape[2] != wanted.size(2)) {
    return false;
  }
  // A class token, and perhaps one for distillation, come before the patches.
  for (const int64_t tokens : {1, 0, 2}) {
    const int64_t from = grid_side(shape[1] - tokens);
    const int64_t to = grid_side(wanted.size(1) - tokens);
    if (from == 0 || to == 0) continue;
    const at::Tensor table = file.read(into.name).to(at::kFloat);
    const at::Tensor grid = table.slice(1, tokens).view({1, from, from, -1}).permute({0, 3, 1, 2});
    const at::Tensor resized = at::_upsample_bicubic2d_aa(grid, {to, to}, /*align_corners=*/false);
    copy_from_host(at::cat({table.slice(1, 0, tokens), resized.flatten(2).transpose(1, 2)}, 1),
                   wanted.detach());
    log::info("weights: resized ", into.name, " from ", from, " to ", to, " patches a side");
    return true;
  }
  return false;
}

int64_t take_rows_by_class(const TensorFile& file, const NamedTensors& head,
                           const std::vector<std::string>& theirs,
                           const std::vector<std::string>& ours) {
  const auto has_rows = [&](const NamedTensor& named) {
    std::vector<int64_t> shape = named.tensor.sizes().vec();
    if (shape.empty() || shape[0] != std::ssize(ours)) return false;
    shape[0] = std::ssize(theirs);
    return file.entries().contains(named.name) && file.entries().at(named.name).shape == shape;
  };
  if (!std::ranges::all_of(head, has_rows)) return 0;
  std::map<std::string_view, int64_t> rows;
  for (int64_t row = 0; const std::string& name : theirs) rows.emplace(name, row++);
  for (const auto& [name, tensor] : head) {
    const at::Tensor source = file.read(name);
    const at::Tensor values = tensor.detach().cpu();
    for (int64_t row = 0; row < std::ssize(ours); ++row) {
      const auto found = rows.find(ours[static_cast<size_t>(row)]);
      if (found != rows.end()) values[row].copy_(source[found->second]);
    }
    copy_from_host(values, tensor.detach());
  }
  return std::ranges::count_if(ours,
                               [&rows](const std::string& name) { return rows.contains(name); });
}

}  // namespace cairn
