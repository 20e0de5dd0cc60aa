#include "cairn/tasks/model_input.h"

#include "cairn/data/transforms/mixup.h"
#include "cairn/kernels/gpu/input.h"
#include "cairn/kernels/kernels.h"

namespace cairn {

at::Tensor ModelInput::operator()(const at::Tensor& images, at::ScalarType wanted,
                                  const at::Tensor& mix) const {
  if (images.is_floating_point()) {
    // A model may change its input in place, and the EMA is to get the same.
    return (mix.defined() ? mix_images(images, mix) : images.clone()).permute({0, 3, 1, 2});
  }
  if (kernels::uses_gpu_kernels(images.device())) {
    return kernels::gpu::normalise_bytes(images, mean_, deviation_, mix, wanted);
  }
  return normalise_(mix.defined() ? mix_images(images, mix) : images);
}

}  // namespace cairn
