#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/data/bad_images.h"
#include "cairn/data/dataset.h"
#include "cairn/data/loader.h"
#include "cairn/models/model.h"

namespace cairn {

/// What a batch, a loss and a metric are.
class Task {
 public:
  explicit Task(const Config& config) : bad_images_(config.data.bad_images == "skip") {}
  virtual ~Task() = default;

  /// The dataset must outlive the result.
  virtual std::unique_ptr<SampleSource> source(const Dataset& dataset, Split split) const = 0;

  /// The mean over the batch, in fp32. `random_key` is the batch's own.
  virtual at::Tensor loss(Model& model, const Batch& batch, uint64_t random_key) const = 0;

  /// The last one chooses the best checkpoint, and higher is better.
  virtual std::vector<std::string> metric_names() const = 0;

  /// The number of samples that count, then each metric summed over them, as doubles on the device.
  virtual at::Tensor measure(Model& model, const Batch& batch) const = 0;

  /// What the model makes of one image. `top` limits how many answers there are.
  virtual Json predict(Model& model, Image image, int64_t top) const = 0;

  /// A training batch on the host, as `loss` would show it to the model.
  virtual std::vector<Image> preview(const Batch& batch, uint64_t random_key) const = 0;

  /// What its sources have skipped.
  BadImages& bad_images() const { return bad_images_; }

 private:
  mutable BadImages bad_images_;
};

struct TaskKind {
  std::string_view name;
  std::unique_ptr<Task> (*make)(const Config& config, const ClassList& classes, at::Device device);
};

/// Refuses an unknown `task`.
const TaskKind& find_task(const Config& config);

std::unique_ptr<Task> make_classification(const Config& config, const ClassList& classes,
                                          at::Device device);

/// The rows of a host tensor of bytes, N x H x W x 3.
std::vector<Image> images_of(const at::Tensor& batch);

}  // namespace cairn
