#pragma once

#include <memory>
#include <optional>

#include "cairn/optim/schedule.h"
#include "cairn/train/batch_size_finder.h"
#include "cairn/train/best_metric.h"
#include "cairn/train/output/checkpointer.h"
#include "cairn/train/timing/speed_report.h"

namespace cairn {

/// One rank's part of a training run. It owns the model's replica and everything that drives,
/// saves and reports it. All ranks make the same calls.
class Trainer {
 public:
  /// What exists before the trainer does. All of it must outlive the trainer.
  struct Inputs {
    FileSystem& files;
    ProcessGroup& group;
    const TrainRequest& request;
    const RunSetup& setup;
    const Config& config;
    const Splits& data;
    RankContext& context;
    MemoryTracker& tracker;
  };

  /// Allocates everything, restores the checkpoint if there is one, and prepares the run folder.
  /// It throws `SharedOutOfMemory` if the run does not fit.
  explicit Trainer(const Inputs& inputs);

  /// Trains to the last step, to `--stop-at-step`, or until a signal, the time limit or a callback
  /// ends the run, and saves there. After an error it saves the last whole step, if it can. Call it
  /// once.
  ExitCode run();

  /// Whether the run has made a step, in this start or an earlier one.
  bool is_under_way() const { return progress().step() > 0; }

 private:
  // The stages of starting, in their order.
  void allocate(const Inputs& inputs);
  void allocate_snapshots();
  void restore(const Inputs& inputs);
  void open_output(const Inputs& inputs);
  void announce_plan() const;
  /// Warns if the learning rate is not the one that the checkpoint's run would have had next.
  void compare_rates(const Checkpoint& checkpoint) const;

  ExitCode train_to_end();
  /// Makes steps and saves them, until the run is done or is to stop.
  void train_until(const std::function<bool()>& is_done);

  /// Repeats the step for as long as it runs out of memory and something can be given up: first
  /// the snapshot, the activations and the other ranks' shares of the state, which change no bit,
  /// and then the micro-batch size.
  StepOutcome step_until_it_fits(double lr);
  /// Frees the snapshots, if that may help with `oom`. Returns whether it did.
  bool release_snapshot(const SharedOutOfMemory& oom);
  void shard_state();
  void announce_sharding() const;
  StepRequests own_requests();
  /// Calls the callbacks, which completes the step's change to the state, and logs the step.
  void end_step(const StepOutcome& outcome, double lr, double seconds);
  void report_skipped_step(const StepOutcome& outcome) const;
  void report_kernel_fallback();

  /// Makes the pending validation, unless a stop comes first. Returns whether the score is the best
  /// so far.
  bool validate();
  /// Returns the `eval` event, or null if a stop cut the validation short.
  Json evaluate_until_it_fits(Validator& validator);

  /// The reason for which a callback has ended the run, if one has.
  std::optional<std::string> early_stop() const;
  void announce_end(bool interrupted) const;

  TrainState& state() const { return replica_->state(); }
  EventLog& events() const { return output_->events(); }
  Progress& progress() const { return state().progress; }
  TrainStep& train_step() const { return replica_->train_step(); }

  ProcessGroup& group_;
  const TrainRequest& request_;
  const Config& config_;
  Layout& layout_;
  MemoryTracker& tracker_;

  // Each of these uses those before it.
  std::unique_ptr<Replica> replica_;
  std::optional<BestMetric> best_metric_;
  std::unique_ptr<BatchSizeFinder> batch_size_finder_;
  std::unique_ptr<RunOutput> output_;
  std::unique_ptr<Reporter> reporter_;
  std::unique_ptr<Checkpointer> checkpointer_;
  std::unique_ptr<Schedule> schedule_;
  std::unique_ptr<SpeedReport> speed_;
};

}  // namespace cairn
