#include "cairn/tasks/task.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cstring>
#include <iomanip>

#include "cairn/data/loader.h"
#include "cairn/data/python/python_dataset.h"

namespace cairn {
namespace {

/// Gives the buffer those sizes, in its own memory if that is large enough.
void fit_buffer(at::Tensor& buffer, at::IntArrayRef sizes, Device& device) {
  if (buffer.sizes() == sizes) return;
  const int64_t count = c10::multiply_integers(sizes);
  const bool fits = std::cmp_less_equal(count * buffer.element_size(), buffer.storage().nbytes());
  buffer = fits ? buffer.as_strided({count}, {1}).view(sizes)
                : device.staging_buffer(sizes, buffer.scalar_type());
}

class TaskSamples final : public SampleSource {
 public:
  TaskSamples(const Task& task, const Dataset& dataset, Split split)
      : task_(task),
        dataset_(dataset),
        python_(as_python(&dataset)),
        specs_(split == Split::kTraining ? task.batch_spec()
                                         : task.validation_spec().value_or(task.batch_spec())),
        split_(split) {}

  Batch allocate(Device& device, int64_t capacity) const override {
    Batch batch;
    for (Task::TensorSpec part : specs_) {
      part.sizes.insert(part.sizes.begin(), capacity);
      batch.push_back(device.staging_buffer(part.sizes, part.type));
    }
    batch.push_back(device.staging_buffer({capacity}, at::kByte));
    return batch;
  }

  // A job may not take zeros, or may do less with them, so it gets copies of a real sample.
  Batch for_dry_run(Device& device, int64_t size) const override {
    Batch batch = SampleSource::for_dry_run(device, size);
    if (python_ == nullptr || specs_.front().field.empty()) return batch;
    const Draw draw = python_->draw(std::array{python_->unaugmented(0), python_->unaugmented(0)});
    for (size_t part = 0; part < specs_.size(); ++part) {
      const at::Tensor row = draw.batch_of(specs_[part].field)[0];
      if (row.numel() == 0) continue;
      at::Tensor repeated = row;
      for (int64_t axis = 0; axis < row.dim(); ++axis) {
        const at::Tensor places = at::arange(batch[part].size(axis + 1), at::kLong);
        repeated = repeated.index_select(axis, places.remainder(row.size(axis)));
      }
      batch[part].copy_(repeated);
    }
    return batch;
  }

  int64_t samples_per_load() const override {
    return python_ != nullptr ? python_->samples_per_draw() : SampleSource::samples_per_load();
  }

  void load(std::span<const SampleRef> samples, Device& device, Batch& batch,
            int64_t first_row) const override {
    if (python_ != nullptr) {
      load_drawn(samples, device, batch, first_row);
      return;
    }
    for (const SampleRef& sample : samples) load_stored(sample, batch, first_row++);
  }

 private:
  void load_drawn(std::span<const SampleRef> samples, Device& device, Batch& batch,
                  int64_t first_row) const {
    const bool trains = split_ == Split::kTraining;
    std::vector<SampleRef> seeded;
    for (const SampleRef& sample : samples) {
      seeded.push_back(trains ? sample : python_->unaugmented(sample.index));
      seeded.back().piece = sample.piece;
    }
    const Draw draw = python_->draw(seeded);
    for (size_t part = 0; part < specs_.size(); ++part) {
      if (draw.find_field(specs_[part].field) == nullptr) continue;
      fit_buffer(batch[part], draw.batch_of(specs_[part].field).sizes(), device);
    }
    for (int64_t index = 0; const SampleRef& sample : seeded) {
      *row_of<uint8_t>(batch.back(), first_row + index) = 1;
      task_.load({.data = draw,
                  .index = index,
                  .random = trains ? std::optional(Random(sample.random_key)) : std::nullopt,
                  .epoch = sample.epoch,
                  .piece = sample.piece},
                 batch, first_row + index);
      ++index;
    }
  }

  void load_stored(const SampleRef& sample, const Batch& batch, int64_t row) const {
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
    } else if (!bad.attempt([&] {
                 task_.load({.data = dataset_, .index = sample.index, .piece = sample.piece}, batch,
                            row);
               })) {
      for (const at::Tensor& part : batch) {
        const int64_t bytes = part.stride(0) * part.element_size();
        std::memset(static_cast<char*>(part.data_ptr()) + row * bytes, 0,
                    static_cast<size_t>(bytes));
      }
    }
  }

  const Task& task_;
  const Dataset& dataset_;
  const PythonDataset* python_;  ///< The same, if it is one.
  std::vector<Task::TensorSpec> specs_;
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
