#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "cairn/optim/ema.h"
#include "cairn/tasks/task.h"
#include "cairn/train/layout.h"

namespace cairn {

/// Scores models on a dataset, counting each sample once.
///
/// The samples are cut into batches before they are dealt to the ranks, and the batches' sums are
/// added in their own order. So for one batch size, the scores do not depend on the number of
/// ranks.
class Validator {
 public:
  /// The arguments must outlive it.
  Validator(const Config& config, Group& group, Device& device, const Task& task,
            const Dataset& data)
      : config_(config), group_(group), device_(device), task_(task), data_(data) {}

  int64_t batch_size_for(int64_t micro_batch) const;
  void allocate_loader(int64_t micro_batch);
  void free_loader() { loader_.reset(); }

  /// The `eval` event. The EMA's metrics have the prefix `ema_`, and are null without one.
  /// It is null if `gives_up`, which is asked before each batch, said so on any rank.
  Json run(
      int64_t step, Model& live, Ema* ema,
      const std::function<bool()>& gives_up = [] { return false; });

  /// One batch's sums.
  at::Tensor measure(Model& model, const Batch& batch) const;

 private:
  /// This rank's rows of a table of batches x models x metrics. The others' rows are zero.
  at::Tensor measure_share(const std::vector<Model*>& models,
                           const std::function<bool()>& gives_up);

  const Config& config_;
  Group& group_;
  Device& device_;
  const Task& task_;
  const Dataset& data_;
  std::unique_ptr<Loader> loader_;
};

/// What any rank has skipped since the last call. All ranks call it.
std::set<std::string> gather_bad_images(Group& group, const Task& task);

}  // namespace cairn
