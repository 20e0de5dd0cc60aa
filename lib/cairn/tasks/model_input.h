#pragma once

#include "cairn/data/transforms/classification.h"
#include "cairn/data/transforms/normaliser.h"
#include "cairn/tasks/task.h"

namespace cairn {

/// The way of images into a batch, and from there to a model. RGB bytes are normalised on the
/// device, in one kernel where the GPU kernels are on. Levels are normalised as they are written.
class ModelInput {
 public:
  /// `data.image_size` must be resolved.
  ModelInput(const DataConfig& data, at::Device device)
      : ModelInput(data, input_size(data), device) {}
  /// For images of another size than that.
  ModelInput(const DataConfig& data, Size size, at::Device device);

  /// Returns the shape and the type of an image in a batch.
  Task::TensorSpec spec() const;
  /// Writes an image into that row of a batch's tensor on the host.
  void write(Image image, const at::Tensor& images, int64_t row) const;
  /// Returns a batch's tensor with one image, on the device.
  at::Tensor batch_of(Image image) const;
  /// Returns the images of a batch's tensor for people to look at.
  std::vector<Image> pictures(const at::Tensor& images) const;

  /// The result is channels-last, in fp32 or in the `wanted` type. If `mix` is defined, it holds
  /// the `Mix::numbers()` by which the images are mixed first.
  at::Tensor operator()(const at::Tensor& images, at::ScalarType wanted,
                        const at::Tensor& mix = {}) const;

 private:
  Size size_;
  int64_t channels_;
  bool has_floats_;
  at::Device device_;
  Normaliser normalise_;
  std::vector<double> mean_;
  std::vector<double> deviation_;
};

/// Returns the sample's image as the transform makes it, for training or for validation.
Image transformed(const ImageTransform& transform, const Sample& sample);

}  // namespace cairn
