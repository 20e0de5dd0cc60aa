#include "cairn/train/progress.h"

#include <algorithm>
#include <cmath>

#include "cairn/dist/batch_plan.h"

namespace cairn {

Progress::Progress(int64_t samples, int64_t global_batch, int64_t epochs,
                   std::optional<int64_t> max_steps)
    : global_batch_(global_batch),
      steps_per_epoch_(samples / global_batch),
      batches_(max_steps.value_or(epochs * steps_per_epoch_)) {}

int64_t Progress::steps_left() const {
  return std::max<int64_t>(batches_ - batches_done_, 0);
}

void Progress::advance(bool non_finite) {
  ++step_;
  ++batches_done_;
  non_finite_in_a_row_ = non_finite ? non_finite_in_a_row_ + 1 : 0;
}

bool Progress::update_best(const std::string& metric, double value, bool lower_is_better) {
  if (!std::isfinite(value)) return false;
  if (best_ && (lower_is_better ? value >= best_->value : value <= best_->value)) return false;
  best_ = {.step = step_, .metric = metric, .value = value, .epoch = epochs_done()};
  return true;
}

Json Progress::scalars() const {
  return SavedProgress{.step = step_,
                       .last_step = last_step(),
                       .epochs_done = epochs_done(),
                       .samples_into_epoch = batches_done_ % steps_per_epoch_ * global_batch_,
                       .skipped_in_a_row = non_finite_in_a_row_,
                       .best = best_,
                       .owes_validation = validation_pending_};
}

void Progress::restore(const SavedProgress& saved) {
  step_ = saved.step;
  non_finite_in_a_row_ = saved.skipped_in_a_row;
  // After a change of batch size or data, at least one batch is left to end the epoch with.
  const int64_t into_epoch = divide_up(saved.samples_into_epoch, global_batch_);
  batches_done_ = saved.epochs_done * steps_per_epoch_ + std::min(into_epoch, steps_per_epoch_ - 1);
  validation_pending_ = saved.owes_validation;
  best_ = saved.best;
}

}  // namespace cairn
