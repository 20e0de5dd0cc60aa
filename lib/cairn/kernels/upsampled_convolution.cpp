#include "cairn/kernels/upsampled_convolution.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv_transpose2d.h>
#include <ATen/ops/upsample_nearest2d.h>

#include "cairn/kernels/kernels.h"
#include "cairn/kernels/support.h"

namespace cairn::kernels {

at::Tensor convolve_upsampled(const at::Tensor& coarse, at::IntArrayRef size,
                              const at::Tensor& fine, const at::Tensor& weight) {
  const bool doubles = size[0] == 2 * coarse.size(2) && size[1] == 2 * coarse.size(3);
  if (!doubles || !can_vectorise(coarse) || at::autocast::is_autocast_enabled(at::kCPU)) {
    const at::Tensor enlarged = at::upsample_nearest2d(coarse, size);
    return convolve(fine.defined() ? at::cat({enlarged, fine}, 1) : enlarged, weight, /*stride=*/1,
                    /*groups=*/1);
  }
  // Taps that fall on copies of one pixel can be added first, which leaves four products of nine.
  const at::Tensor turned = weight.slice(1, 0, coarse.size(1)).flip({2, 3}).transpose(0, 1);
  const at::Tensor summed = at::avg_pool2d(turned, 2, /*stride=*/1, /*padding=*/1).mul(4);
  at::Tensor result =
      at::conv_transpose2d(coarse, channels_last(summed), {}, /*stride=*/2, /*padding=*/1);
  if (!fine.defined()) return result;
  return result.add_(
      convolve(fine, channels_last(weight.slice(1, coarse.size(1))), /*stride=*/1, /*groups=*/1));
}

}  // namespace cairn::kernels
