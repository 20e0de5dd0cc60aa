#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "cairn/data/loader.h"
#include "cairn/dist/batch_plan.h"
#include "cairn/dist/gradient_sync.h"
#include "cairn/setup/rank_context.h"
#include "cairn/tasks/task.h"
#include "cairn/train/cuda_graphs.h"
#include "cairn/train/step_totals.h"
#include "cairn/train/timing/step_times.h"
#include "cairn/train/train_state.h"

namespace cairn {

/// What a rank asks of the group. If any rank asks, all act, at the end of the same step.
struct StepRequests {
  bool stop = false;
  bool save = false;
};

/// The result of a step. It is the same on all ranks.
struct StepOutcome {
  double loss = 0;            ///< The global batch's sum, divided by its weight.
  std::vector<double> terms;  ///< In the order of `Task::loss_terms`.
  /// By how much the summed gradients are too large, beside the loss scale.
  double mean_weight = 1;
  double grad_norm = 0;  ///< Before clipping.
  double loss_scale = 1;
  bool skipped = false;
  /// Whether this is the first step in which some rank used kernels that it had taken for want of
  /// memory.
  bool fell_back = false;
  StepRequests requested;
};

/// Makes optimizer steps. A step either commits on all ranks, or leaves the weights, buffers,
/// optimizer and EMA as they were.
class TrainStep {
 public:
  /// The arguments must outlive it. `ranks` is the group's size, except in a plan.
  TrainStep(const Config& config, ProcessGroup& group, Device& device, Task& task,
            const Dataset& data, TrainState& state, int64_t ranks);

  /// Cuts the global batch by this size, and allocates the loader's buffers for that.
  void allocate_loader(int64_t micro_batch);
  void free_loader() {
    loader_.reset();
    graphs_.clear();
  }

  /// A forward and a backward pass that take the memory of a real one, and leave no trace.
  void dry_run(const Batch& batch);

  /// Lets the task look at the model, and leaves no trace.
  void check_model();

  /// Makes `dry_run` replay a graph at that size, if the run will.
  void prepare_graph(int64_t size);

  /// Frees the graphs and their private memory, which nothing else can use. The next step records
  /// them again.
  void drop_graphs();

  /// See `fingerprint_sum_order`. It is empty where the order cannot matter, or is not promised.
  std::string sum_order();

  /// From now on, backward passes are summed over the ranks.
  void attach_sync();

  /// Starts loading at the training state's progress.
  void start();

  const BatchPlan& plan() const { return plan_; }
  StepTimes& times() { return times_; }

  /// `requests` is asked when this rank's share is computed. An error on any rank is thrown on all.
  /// After `SharedOutOfMemory`, the step can be made again once the loader has been started anew.
  StepOutcome step(double lr, const std::function<StepRequests()>& requests);

 private:
  /// How many ranks say each of these in a step. They are counted on the host, which works when a
  /// device is out of memory or waits for a peer.
  struct Votes {
    int64_t stop = 0;
    int64_t save = 0;
    int64_t failed = 0;
    int64_t fell_back = 0;  ///< It has taken other kernels for want of memory.
  };

  /// Freezes or unfreezes the backbone for this step, and records its passes if that is due.
  void enter_stage();
  void enter_largest_stage();
  void record_graph(int64_t size);
  /// Runs passes that change the buffers, and puts the buffers back. If memory runs out, the error
  /// names `what`, and all that the passes held is freed.
  void run_and_undo(int64_t size, const char* const& what, const std::function<void()>& passes);
  /// Computes a loss in training mode and in the run's precision.
  Loss forward(const Batch& batch, const Draws& draws);
  void run_passes(const Batch& batch, const MicroBatch& micro, double loss_scale,
                  const std::function<void()>& before_backward);
  int64_t rounds() const { return divide_up(plan_.count(), group_.size()); }
  /// Runs this rank's micro-batches and sums all with its peers, in the same collectives whether or
  /// not it fails. What it threw is left in `failure`.
  Votes accumulate_and_reduce(double loss_scale, const std::function<StepRequests()>& requests,
                              std::exception_ptr& failure);
  /// Reads the sums, in the step's one read from the device, and confirms that they are whole.
  StepOutcome read_outcome(const Votes& votes, double loss_scale);
  void commit(const StepOutcome& outcome, double lr);
  /// The part of `commit` that a graph can record.
  void apply_update();

  const Config& config_;
  ProcessGroup& group_;
  Device& device_;
  Task& task_;
  const Dataset& data_;
  TrainState& state_;
  SampleSequence samples_;
  BatchPlan plan_;
  std::vector<MicroBatch> shard_;
  std::unique_ptr<Loader> loader_;
  std::unique_ptr<GradientSync> sync_;
  CudaGraphCache graphs_;
  StepTimes times_;
  bool has_reported_fallback_ = false;
  StepTotals totals_;
};

}  // namespace cairn
