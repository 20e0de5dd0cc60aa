#include "cairn/tasks/task.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cstring>
#include <iomanip>

#include "cairn/data/loader.h"

namespace cairn {
namespace {

class TaskSamples final : public SampleSource {
 public:
  TaskSamples(const Task& task, const Dataset& dataset, Split split)
      : task_(task), dataset_(dataset), split_(split) {}

  Batch allocate(Device& device, int64_t capacity) const override {
    Batch batch;
    for (Task::TensorSpec& part : task_.batch_spec()) {
      part.sizes.insert(part.sizes.begin(), capacity);
      batch.push_back(device.staging_buffer(part.sizes, part.type));
    }
    batch.push_back(device.staging_buffer({capacity}, at::kByte));
    return batch;
  }

  void load(const SampleRef& sample, const Batch& batch, int64_t row) const override {
    *row_of<uint8_t>(batch.back(), row) = 1;
    BadImages& bad = task_.bad_images();
    if (split_ == Split::kTraining) {
      bad.load_or_replace(sample, dataset_.size(), [&](int64_t index) {
        task_.load_in_epoch(sample.epoch, dataset_, index, Random(sample.random_key), batch, row);
      });
    } else if (!bad.attempt(
                   [&] { task_.load(dataset_, sample.index, std::nullopt, batch, row); })) {
      for (const at::Tensor& part : batch) {
        const int64_t bytes = part.stride(0) * part.element_size();
        std::memset(static_cast<char*>(part.data_ptr()) + row * bytes, 0,
                    static_cast<size_t>(bytes));
      }
    }
  }

 private:
  const Task& task_;
  const Dataset& dataset_;
  Split split_;
};

}  // namespace

std::unique_ptr<SampleSource> Task::source(const Dataset& dataset, Split split) const {
  return std::make_unique<TaskSamples>(*this, dataset, split);
}

at::Tensor Task::own_loss_of_each(Model& model, std::vector<at::Tensor> outputs, at::Tensor targets,
                                  const Batch& batch) const {
  const int64_t count = targets.size(0);
  const at::Tensor rows = skips_bad_images_ ? batch.back().nonzero().flatten() : at::Tensor();
  if (rows.defined() && rows.numel() > 0 && rows.numel() < count) {
    targets = targets.index_select(0, rows);
    for (at::Tensor& output : outputs) {
      if (output.dim() > 0 && output.size(0) == count) output = output.index_select(0, rows);
    }
  }
  return model.own_loss(outputs, targets).expand({count});
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): overrides take the image over
Prediction Task::predict(Model& /*model*/, Image /*image*/,
                         const PredictOptions& /*options*/) const {
  refuse("this task makes no predictions; its class must override `predict`");
}

std::vector<Image> Task::preview(const Batch& batch, uint64_t /*random_key*/) const {
  const at::Tensor& images = batch.front();
  if (images.scalar_type() != at::kByte || images.dim() != 4) {
    refuse("this task's first tensor is not images of bytes; its class must override `preview`");
  }
  return images_of(images);
}

Json Task::coco_results(const EvalOutputs& /*outputs*/) const {
  refuse("COCO's results are for task: detection");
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
