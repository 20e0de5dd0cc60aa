#include "cairn/data/mixing.h"

#include <cmath>

#include "cairn/core/random.h"

namespace cairn {

MixedImages mix_images(const at::Tensor& images, const AugmentConfig& augment,
                       uint64_t random_key) {
  Random random(random_key);
  if ((augment.mixup == 0 && augment.cutmix == 0) || !random.chance(augment.mix_chance)) {
    return {.images = images};
  }
  const bool cuts =
      augment.mixup == 0 || (augment.cutmix > 0 && random.chance(augment.cutmix_share));
  const double share = random.beta(cuts ? augment.cutmix : augment.mixup);
  if (!cuts) {
    const at::Tensor blend = images.to(at::kFloat).mul_(share).add_(images.flip(0), 1 - share);
    return {.images = blend.round_().to(at::kByte), .own_share = share};
  }
  // A box of that share around any pixel. What falls outside the image counts for nothing.
  const at::Tensor mixed = images.clone();
  at::Tensor box = mixed;
  for (const int64_t axis : {1, 2}) {
    const auto length = static_cast<int>(images.size(axis));
    const int half = static_cast<int>(length * std::sqrt(1 - share)) / 2;
    const int centre = random.below(length);
    box = box.slice(axis, std::max(centre - half, 0), centre + half);
  }
  box.copy_(box.flip(0));
  return {.images = mixed,
          .own_share = 1 - static_cast<double>(box.numel()) / static_cast<double>(images.numel())};
}

}  // namespace cairn
