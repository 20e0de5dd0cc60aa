#include "cairn/tasks/model_input.h"

#include <ATen/ops/empty.h>
#include "cairn/data/python/draw.h"
#include "cairn/data/transforms/mixup.h"
#include "cairn/formats/raster.h"
#include "cairn/image/drawing.h"
#include "cairn/kernels/gpu/input.h"
#include "cairn/kernels/kernels.h"

namespace cairn {

ModelInput::ModelInput(const DataConfig& data, Size size, at::Device device)
    : size_(size),
      channels_(data.input_channels()),
      has_floats_(data.prepared || data.has_levels()),
      device_(device),
      normalise_(data, size.width, device),
      mean_(data.mean),
      deviation_(data.std) {}

Task::TensorSpec ModelInput::spec() const {
  return {.sizes = {size_.height, size_.width, channels_},
          .type = has_floats_ ? at::kFloat : at::kByte};
}

void ModelInput::write(Image image, const at::Tensor& images, int64_t row) const {
  if (image.size() != size_ || (image.has_levels() && !has_floats_)) {
    fail("an image of ", image.size(), " pixels does not suit a batch for ", size_);
  }
  if (!has_floats_) {
    std::ranges::copy(image.pixels, row_of<uint8_t>(images, row));
    return;
  }
  image = to_levels(std::move(image), channels_);
  auto* next = row_of<float>(images, row);
  if (image.is_prepared) {
    std::ranges::copy(image.levels, next);
    return;
  }
  for (auto level = image.levels.begin(); level != image.levels.end();) {
    for (size_t c = 0; std::cmp_less(c, channels_); ++c) {
      *next++ = static_cast<float>((*level++ - mean_.at(c)) / deviation_.at(c));
    }
  }
}

at::Tensor ModelInput::batch_of(Image image) const {
  const at::Tensor images = at::empty(spec().sizes, spec().type).unsqueeze(0);
  write(std::move(image), images, 0);
  return images.to(device_);
}

std::vector<Image> ModelInput::pictures(const at::Tensor& images) const {
  if (!has_floats_) return images_of(images);
  std::vector<Image> all;
  for (const at::Tensor& image : images.cpu().permute({0, 3, 1, 2}).unbind()) {
    all.push_back(picture_of(levels_of(image)));
  }
  return all;
}

Image transformed(const ImageTransform& transform, const Sample& sample) {
  return sample.random ? transform.for_training(sample.data, sample.index, *sample.random)
                       : transform.for_validation(sample.data.image(sample.index));
}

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
