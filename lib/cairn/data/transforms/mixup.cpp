#include "cairn/data/transforms/mixup.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <cmath>

#include "cairn/core/random.h"

namespace cairn {
namespace {

at::Tensor floats_of(const at::Tensor& images) {
  return images.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
}

at::Tensor like(const at::Tensor& images, const at::Tensor& blend) {
  return images.is_floating_point() ? blend : blend.round_().to(at::kByte);
}

}  // namespace

std::vector<float> Mix::numbers() const {
  const auto values = std::to_array<double>(
      {blend, 1 - blend, 1.0 * top, 1.0 * bottom, 1.0 * left, 1.0 * right, lam});
  return {values.begin(), values.end()};
}

Mix draw_mix(int height, int width, const AugmentConfig& augment, uint64_t random_key) {
  Random random(random_key);
  if (!mixes(augment) || !random.chance(augment.mixup_prob)) return {};
  const bool cuts =
      augment.mixup == 0 || (augment.cutmix > 0 && random.chance(augment.mixup_switch_prob));
  const double share = random.beta(cuts ? augment.cutmix : augment.mixup);
  if (!cuts) return {.blend = share, .lam = share};
  // A box of that share around any pixel. What falls outside the image counts for nothing.
  const auto draw_sides = [&](int length) {
    const int half = static_cast<int>(length * std::sqrt(1 - share)) / 2;
    const int centre = random.below(length);
    return std::pair(std::max(centre - half, 0), std::min(centre + half, length));
  };
  const auto [top, bottom] = draw_sides(height);
  const auto [left, right] = draw_sides(width);
  return {.top = top,
          .bottom = bottom,
          .left = left,
          .right = right,
          .lam = 1 - 1.0 * (bottom - top) * (right - left) / (1.0 * height * width)};
}

MixedImages mix_images(const at::Tensor& images, const AugmentConfig& augment,
                       uint64_t random_key) {
  const Mix mix = draw_mix(static_cast<int>(images.size(1)), static_cast<int>(images.size(2)),
                           augment, random_key);
  if (mix.lam == 1) return {.images = images};
  if (mix.blend < 1) {
    const at::Tensor sum = floats_of(images).mul_(mix.blend).add_(images.flip(0), 1 - mix.blend);
    return {.images = like(images, sum), .lam = mix.lam};
  }
  const at::Tensor mixed = images.clone();
  const at::Tensor box = mixed.slice(1, mix.top, mix.bottom).slice(2, mix.left, mix.right);
  box.copy_(box.flip(0));
  return {.images = mixed, .lam = mix.lam};
}

at::Tensor mix_images(const at::Tensor& images, const at::Tensor& numbers) {
  const auto is_between = [&](int64_t axis, Mix::Number low, Mix::Number high) {
    const at::Tensor places = at::arange(images.size(axis), numbers.options());
    return places.ge(numbers[low]).logical_and_(places.lt(numbers[high]));
  };
  const at::Tensor is_cut = is_between(1, Mix::kTop, Mix::kBottom)
                                .view({-1, 1, 1})
                                .logical_and(is_between(2, Mix::kLeft, Mix::kRight).view({-1, 1}));
  const at::Tensor partners = images.flip(0);
  const at::Tensor sum =
      floats_of(images).mul_(numbers[Mix::kOwn]).addcmul_(partners, numbers[Mix::kPartner]);
  return partners.where(is_cut, like(images, sum));
}

}  // namespace cairn
