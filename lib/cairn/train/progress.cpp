#include "cairn/train/progress.h"

#include <algorithm>
#include <cmath>

#include "cairn/dist/batch_plan.h"

namespace cairn {

Progress::Progress(int64_t samples, int64_t global_batch, int64_t epochs)
    : global_batch_(global_batch), steps_per_epoch_(samples / global_batch), epochs_(epochs) {}

int64_t Progress::steps_left() const {
  return std::max<int64_t>(epochs_ * steps_per_epoch_ - batches_done_, 0);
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
  Json best;
  if (best_) {
    best = {{"step", best_->step},
            {"metric", best_->metric},
            {"value", best_->value},
            {"epoch", best_->epoch}};
  }
  Json scalars = {{"step", step_},
                  {"last_step", last_step()},
                  {"epochs_done", epochs_done()},
                  {"samples_into_epoch", batches_done_ % steps_per_epoch_ * global_batch_},
                  {"skipped_in_a_row", non_finite_in_a_row_},
                  {"best", best}};
  if (validation_pending_) scalars["owes_validation"] = true;
  return scalars;
}

void Progress::restore_scalars(const Json& saved) {
  saved.at("step").get_to(step_);
  saved.at("skipped_in_a_row").get_to(non_finite_in_a_row_);
  // After a change of batch size or data, at least one batch is left to end the epoch with.
  const int64_t into_epoch =
      divide_up(saved.at("samples_into_epoch").get<int64_t>(), global_batch_);
  batches_done_ = saved.at("epochs_done").get<int64_t>() * steps_per_epoch_ +
                  std::min(into_epoch, steps_per_epoch_ - 1);
  validation_pending_ = saved.value("owes_validation", false);
  best_.reset();
  if (const Json& best = saved.at("best"); !best.is_null()) {
    best_ = {.step = best.at("step").get<int64_t>(),
             .metric = best.at("metric").get<std::string>(),
             .value = best.at("value").get<double>()};
    // An earlier release saved only the step, which serves as long as the batch has not changed.
    best_->epoch = best.value("epoch", epochs_done() - (step_ - best_->step) / steps_per_epoch_);
  }
}

}  // namespace cairn
