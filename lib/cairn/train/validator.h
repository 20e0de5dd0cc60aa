#pragma once

#include <cstdint>
#include <future>
#include <optional>
#include <set>

#include "cairn/data/loader.h"
#include "cairn/dist/batch_plan.h"
#include "cairn/optim/ema.h"
#include "cairn/setup/rank_context.h"
#include "cairn/tasks/task.h"

namespace cairn {

/// Scores models on a dataset, counting each sample once.
///
/// The samples are cut into batches before they are sharded over the ranks, and each has its own
/// row in a table, from which the scores are worked out. So for one batch size, they do not depend
/// on the number of ranks.
class Validator {
 public:
  /// Allocates the table. The arguments must outlive it.
  Validator(const Config& config, ProcessGroup& group, Device& device, const Task& task,
            const Dataset& data);

  int64_t batch_size_for(int64_t micro_batch) const;
  void allocate_loader(int64_t micro_batch);
  void free_loader() { loader_.reset(); }

  /// The `eval` event. The EMA's metrics have the prefix `ema_`, and are null without one.
  /// It is null if `should_abort`, which is asked before each batch, said so on any rank. It has
  /// `kernel_fallback` if some rank used kernels that it had taken for want of memory.
  /// `swap_ema` takes the place of `Ema::swap_with_live` where that is slow, and may be collective.
  Json run(
      int64_t step, Model& live, Ema* ema,
      const std::function<bool()>& should_abort = [] { return false; },
      const std::function<void()>& swap_ema = nullptr);

  /// Returns what the last `run` found for the live weights or for the EMA.
  EvalOutputs outputs(bool of_ema) const;
  /// Adds the task's details of the last `run` to its event. The EMA's have the prefix `ema_`.
  void add_details(Json& event) const;

  /// On rank 0, a grid of the task's pictures for a few evenly spread samples, if it has any.
  std::optional<Image> visualize(Model& model);

  /// Returns one batch's rows.
  EvalRows eval_step(Model& model, const Batch& batch) const;

 private:
  /// Rows that the host is working out.
  struct HostRows {
    int64_t plane;
    MicroBatch samples;
    std::future<std::vector<float>> values;
  };

  /// A sample has a row for each of its pieces.
  int64_t row_count() const { return first_rows_.empty() ? data_.size() : first_rows_.back(); }
  SampleRef sample_in(int64_t row) const;
  /// Puts a batch's rows into the table, or adds to `on_host` the work that will give them.
  void evaluate_batch(Model& model, const Batch& batch, int64_t plane, const MicroBatch& samples,
                      std::vector<HostRows>& on_host);
  /// Waits for the rows, and puts them into the results.
  void collect(HostRows& rows);
  /// Fills this rank's rows in that plane of the table, and with an `ema` those in the next too.
  void evaluate_shard(Model& model, Ema* ema, int64_t plane,
                      const std::function<bool()>& should_abort, std::vector<HostRows>& on_host);
  /// Starts loading those batches, whose rows are `step` apart.
  void start(const std::vector<MicroBatch>& shard, int64_t step);
  /// Brings the records of all ranks to rank 0, a batch from each at a time.
  void gather_records();
  Json score(int64_t step);

  const Config& config_;
  ProcessGroup& group_;
  Device& device_;
  const Task& task_;
  const Dataset& data_;
  std::vector<int64_t> first_rows_;  ///< As in `EvalOutputs`.
  std::unique_ptr<Loader> loader_;
  /// Models x rows x (whether the sample counts, and the task's row).
  at::Tensor table_;
  at::Tensor results_;  ///< The whole table of the last run, on the host.
  std::vector<int64_t> valid_;
  /// For each plane, this rank's records, and after the run rank 0 has those of all ranks.
  std::array<std::vector<std::string>, 2> records_;
  bool fell_back_ = false;
  bool has_pictures_ = true;  ///< Until the task has given none.
};

/// What any rank has skipped since the last call. All ranks call it.
std::set<std::string> gather_bad_images(ProcessGroup& group, const Task& task);

}  // namespace cairn
