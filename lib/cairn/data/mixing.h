#pragma once

#include <ATen/core/Tensor.h>

#include "cairn/config/config.h"

namespace cairn {

struct MixedImages {
  at::Tensor images;
  double own_share = 1;  ///< Of each image. The rest is from the one as far from the batch's end.
};

/// Mixup or CutMix over a batch of bytes, N x H x W x 3, with one draw for all of it. The argument
/// stays as it is.
MixedImages mix_images(const at::Tensor& images, const AugmentConfig& augment, uint64_t random_key);

}  // namespace cairn
