#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cairn/checkpoint/manifest.h"
#include "cairn/checkpoint/state.h"

namespace cairn {

/// How far a run has come. It is the same on all ranks.
/// `batches_done` equals `step`, unless a resume has changed the batch size or the dataset.
class Progress final : public Stateful {
 public:
  /// A run at step 0, on a dataset of `samples`. It ends after the epochs, or after `max_steps`.
  Progress(int64_t samples, int64_t global_batch, int64_t epochs,
           std::optional<int64_t> max_steps = {});

  /// The number of steps made so far, including skipped steps.
  int64_t step() const { return step_; }
  /// The step with which the run ends.
  int64_t last_step() const { return step_ + steps_left(); }
  int64_t steps_left() const;
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t batches_done() const { return batches_done_; }
  bool at_epoch_end() const { return batches_done_ % steps_per_epoch_ == 0; }
  /// The epoch of the step just made, counted from 1.
  int64_t epoch() const { return (batches_done_ + steps_per_epoch_ - 1) / steps_per_epoch_; }
  int64_t epochs_done() const { return batches_done_ / steps_per_epoch_; }

  /// Moves to the end of that many epochs, for a run that another trainer began.
  void skip_epochs(int64_t epochs) { step_ = batches_done_ = epochs * steps_per_epoch_; }

  /// Counts a step. `non_finite` says that it was not finite, and that no smaller loss scale can
  /// mend that.
  void advance(bool non_finite);
  int64_t non_finite_in_a_row() const { return non_finite_in_a_row_; }

  /// Whether this step's validation has yet to be made. A stop leaves it to the resume.
  bool validation_pending() const { return validation_pending_; }
  void set_validation_pending(bool pending) { validation_pending_ = pending; }

  /// Empty until the first validation.
  const std::optional<BestScore>& best() const { return best_; }
  /// Keeps this step's score if it is the best so far, and returns whether it is.
  bool update_best(const std::string& metric, double value, bool lower_is_better);
  void reset_best() { best_.reset(); }

  void restore(const SavedProgress& saved);
  Json scalars() const override;
  void restore_scalars(const Json& saved) override { restore(saved.get<SavedProgress>()); }

 private:
  int64_t global_batch_;
  int64_t steps_per_epoch_;
  int64_t batches_;  ///< In the whole run.
  int64_t step_ = 0;
  int64_t batches_done_ = 0;
  int64_t non_finite_in_a_row_ = 0;
  bool validation_pending_ = false;
  std::optional<BestScore> best_;
};

}  // namespace cairn
