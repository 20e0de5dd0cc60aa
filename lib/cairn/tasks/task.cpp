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
        task_.load({.data = dataset_,
                    .index = index,
                    .random = Random(sample.random_key),
                    .epoch = sample.epoch},
                   batch, row);
      });
    } else if (!bad.attempt(
                   [&] { task_.load({.data = dataset_, .index = sample.index}, batch, row); })) {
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

at::Tensor Task::own_loss(Model& model, Tensors outputs, const at::Tensor& targets) {
  outputs.push_back(targets);
  return model.run(Function::kLoss, outputs).front();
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
  return own_loss(model, std::move(outputs), targets).expand({count});
}

}  // namespace cairn
