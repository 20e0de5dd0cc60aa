#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/data/dataset.h"
#include "cairn/data/loader.h"
#include "cairn/models/model.h"

namespace cairn {

enum class Split : uint8_t { kTraining, kValidation };

/// What a batch, a loss and a metric are.
class Task {
 public:
  virtual ~Task() = default;

  /// The dataset must outlive the result.
  virtual std::unique_ptr<SampleSource> source(const Dataset& dataset, Split split) const = 0;

  /// The mean over the batch, in fp32.
  virtual at::Tensor loss(Model& model, const Batch& batch) const = 0;

  /// The last one chooses the best checkpoint, and higher is better.
  virtual std::vector<std::string> metric_names() const = 0;

  /// Each metric summed over the batch, as doubles on the device.
  virtual at::Tensor measure(Model& model, const Batch& batch) const = 0;
};

struct TaskKind {
  std::string_view name;
  std::unique_ptr<Task> (*make)(const Config& config, at::Device device);
};

/// Refuses an unknown `task`.
const TaskKind& find_task(const Config& config);

std::unique_ptr<Task> make_classification(const Config& config, at::Device device);

}  // namespace cairn
