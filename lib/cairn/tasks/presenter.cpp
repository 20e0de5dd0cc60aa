#include "cairn/tasks/presenter.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <iomanip>

namespace cairn {

// NOLINTNEXTLINE(performance-unnecessary-value-param): overrides take the image over
Prediction Presenter::predict(Model& /*model*/, Image /*image*/,
                              const PredictOptions& /*options*/) const {
  refuse("this task makes no predictions; its class must override `predict`");
}

std::vector<Prediction> Presenter::predict_batch(Model& /*model*/, const Batch& /*batch*/,
                                                 const PredictOptions& /*options*/) const {
  refuse("this task makes no predictions for tensors; its class must override `predict_batch`");
}

std::vector<Image> Presenter::preview(const Batch& batch, uint64_t /*random_key*/) const {
  const at::Tensor& images = batch.front();
  if (images.scalar_type() != at::kByte || images.dim() != 4) {
    refuse("this task's first tensor is not images of bytes; its class must override `preview`");
  }
  return images_of(images);
}

double EvalOutputs::sum(int64_t column) const {
  const auto values = rows.accessor<float, 2>();
  double total = 0;
  for (const int64_t sample : valid) total += values[sample][column];
  return total;
}

std::string describe_answer(double probability, const std::string& name) {
  return cat(std::setw(7), fixed(100 * probability, 1), "%  ", name);
}

std::vector<Image> images_of(const at::Tensor& batch) {
  std::vector<Image> images;
  for (const at::Tensor& row : batch.cpu().unbind()) {
    Image& image = images.emplace_back(row.size(1), row.size(0));
    const at::Tensor rgb = row.expand({-1, -1, Image::kChannels}).contiguous();
    std::copy_n(rgb.const_data_ptr<uint8_t>(), image.pixels.size(), image.pixels.begin());
  }
  return images;
}

at::Tensor batch_of(const Image& image, at::Device device) {
  return at::tensor(image.pixels).view({1, image.height, image.width, Image::kChannels}).to(device);
}

}  // namespace cairn
