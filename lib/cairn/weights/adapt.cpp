#include "cairn/weights/adapt.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "cairn/core/log.h"

namespace cairn {
namespace {

/// Returns the side of a square of that many patches, or 0.
int64_t grid_side(int64_t patches) {
  const int64_t side = patches > 0 ? std::llround(std::sqrt(static_cast<double>(patches))) : 0;
  return side * side == patches ? side : 0;
}

/// Returns the modules that have the weights, in the order in which torchvision's SSDlite has them.
std::vector<std::string> torchvision_modules(const TensorFile& file) {
  std::map<std::string, std::string> in_order;
  for (const auto& [name, entry] : file.entries()) {
    if (!name.ends_with(".weight")) continue;
    // Numbers are sorted by value, and the features come before the extra layers.
    std::string key = name.find("backbone.features.") != std::string::npos ? "" : "~";
    for (const auto part : std::views::split(name, '.')) {
      const std::string word(part.begin(), part.end());
      key += (word.size() == 1 ? "0" : "") + word + ".";
    }
    in_order[key] = name.substr(0, name.rfind('.'));
  }
  const auto modules = std::views::values(in_order);
  return {modules.begin(), modules.end()};
}

}  // namespace

bool is_torchvision_ssdlite(const TensorFile& file) {
  return std::ranges::any_of(std::views::keys(file.entries()), [](const std::string& name) {
    return name.ends_with("head.regression_head.module_list.0.0.1.running_var");
  });
}

void rename_torchvision_ssdlite(TensorFile& file, const NamedTensors& into) {
  if (!is_torchvision_ssdlite(file)) return;
  const std::vector<std::string> theirs = torchvision_modules(file);
  std::vector<std::string> ours;
  for (const NamedTensor& named : into) {
    if (named.name.ends_with(".weight")) {
      ours.push_back(named.name.substr(0, named.name.rfind('.')));
    }
  }
  if (ours.size() != theirs.size() || !ours.back().starts_with("head.boxes.")) return;
  file.rename([&](const std::string& name) {
    const size_t dot = name.rfind('.');
    const auto module =
        static_cast<size_t>(std::ranges::find(theirs, name.substr(0, dot)) - theirs.begin());
    return module < ours.size() ? ours[module] + name.substr(dot) : name;
  });
}

bool resize_positions(const TensorFile& file, const NamedTensor& into, const DataConfig& data) {
  const auto entry = file.entries().find(into.name);
  const at::Tensor& wanted = into.tensor;
  if (!into.name.ends_with("pos_embed") || entry == file.entries().end()) return false;
  const std::vector<int64_t>& shape = entry->second.shape;
  if (wanted.dim() != 3 || shape.size() != 3 || shape[0] != 1 || wanted.size(0) != 1 ||
      shape[2] != wanted.size(2)) {
    return false;
  }
  // The file's grid must be a square. The model's has the shape of its input.
  const double tall = data.image_size ? static_cast<double>(data.image_height()) /
                                            static_cast<double>(data.image_width())
                                      : 1;
  const auto grid_of = [tall](int64_t patches) {
    const int64_t columns =
        std::llround(std::sqrt(static_cast<double>(std::max<int64_t>(patches, 0)) / tall));
    return std::array<int64_t, 2>{std::llround(static_cast<double>(columns) * tall), columns};
  };
  if (shape[1] == wanted.size(1) && tall == 1) return false;
  // A class token, and perhaps one for distillation, come before the patches.
  constexpr std::array<int64_t, 3> kTokenCounts{1, 0, 2};
  const auto* const found = std::ranges::find_if(kTokenCounts, [&](int64_t count) {
    return grid_side(shape[1] - count) > 0 && wanted.size(1) > count &&
           c10::multiply_integers(grid_of(wanted.size(1) - count)) == wanted.size(1) - count;
  });
  if (found == kTokenCounts.end()) return false;
  const int64_t tokens = *found;
  const int64_t from = grid_side(shape[1] - tokens);
  const std::array<int64_t, 2> to = grid_of(wanted.size(1) - tokens);
  const at::Tensor table = file.read(into.name).to(at::kFloat);
  const at::Tensor grid = table.slice(1, tokens).view({1, from, from, -1}).permute({0, 3, 1, 2});
  const at::Tensor resized = at::_upsample_bicubic2d_aa(grid, to, /*align_corners=*/false);
  copy_from_host(at::cat({table.slice(1, 0, tokens), resized.flatten(2).transpose(1, 2)}, 1),
                 wanted.detach());
  log::info("weights: resized ", into.name, " from ", from, " to ", to[1],
            tall == 1 ? "" : cat(" by ", to[0]), " patches a side");
  return true;
}

bool adapt_channels(const TensorFile& file, const NamedTensor& into, int64_t channels) {
  constexpr int64_t kRgb = 3;
  const auto entry = file.entries().find(into.name);
  std::vector<int64_t> for_rgb = into.tensor.sizes().vec();
  if (channels == kRgb || entry == file.entries().end() || for_rgb.size() != 4 ||
      for_rgb[1] != channels) {
    return false;
  }
  for_rgb[1] = kRgb;
  if (entry->second.shape != for_rgb) return false;
  const at::Tensor weight = file.read(into.name).to(at::kFloat);
  copy_from_host(channels == 1 ? weight.sum(1, /*keepdim=*/true)
                               : weight.repeat({1, (channels + kRgb - 1) / kRgb, 1, 1})
                                     .narrow(1, 0, channels)
                                     .mul(kRgb / static_cast<double>(channels)),
                 into.tensor.detach());
  log::info("weights: adapted ", into.name, " from RGB to ", counted(channels, "channel"));
  return true;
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
