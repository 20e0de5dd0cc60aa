#pragma once

#include <memory>
#include <optional>

#include "cairn/memory/forecast.h"
#include "cairn/train/stepper.h"
#include "cairn/train/validator.h"

namespace cairn {

/// All that a run keeps on its device. It is built in the same way for a fresh run, a resumed one
/// and a plan, and building it issues no collective. The arguments must outlive it.
class Assembly {
 public:
  /// Allocates all but the loaders' buffers, whose size may have to follow from what is left.
  Assembly(const Config& config, Group& group, Device& device, const Splits& data, Ledger& ledger);

  const Task& task() const { return *task_; }
  Trainee& trainee() { return trainee_; }
  Stepper& stepper() { return stepper_; }
  std::optional<Validator>& validator() { return validator_; }

  void allocate_loaders(int64_t micro_batch);

  /// Frees the loaders' buffers, and returns a forecast that has rehearsed nothing yet.
  Forecast start_forecast();

 private:
  const Config& config_;
  Device& device_;
  Ledger& ledger_;
  std::unique_ptr<Task> task_;
  std::unique_ptr<SampleSource> blank_source_;
  Trainee trainee_;
  Stepper stepper_;
  std::optional<Validator> validator_;
};

}  // namespace cairn
