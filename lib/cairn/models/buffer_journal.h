#pragma once

#include <cstdint>
#include <vector>

#include "cairn/dist/parameter_table.h"

namespace cairn {

inline constexpr double kBatchNormMomentum = 0.1;

/// Lets a step change the model's buffers all at once, or not at all.
///
/// Every micro-batch starts from the buffers of the last step. Its change is recorded and undone.
/// BatchNorm's update is r += m(s - r), so running K micro-batches in order adds up to the sum of
/// (1 - m)^(K-1-i) times the change that micro-batch i makes alone. Each buffer has its own m,
/// which is 0 for a counter. The sum can be taken over ranks, and gives each the buffers that one
/// process would have had.
class BufferJournal {
 public:
  /// Moves the buffers into one allocation for each type and momentum, so that each call is a few
  /// kernels.
  explicit BufferJournal(const ParameterTable& table);

  /// The number of floats in a record.
  int64_t record_size() const { return record_size_; }

  void begin_step();

  /// Adds the effect of the forward pass just made, micro-batch `index` of `count`, to `record`.
  void note(int64_t index, int64_t count, const at::Tensor& record) const;

  /// Returns the buffers to what they were when the step began.
  void undo();

  void commit(const at::Tensor& record);

 private:
  struct Section {
    at::Tensor live;
    at::Tensor before;
    int64_t offset = 0;
    double decay = 1;

    at::Tensor part_of(const at::Tensor& record) const {
      return record.narrow(0, offset, live.numel());
    }
  };

  std::vector<Section> sections_;
  int64_t record_size_ = 0;
};

}  // namespace cairn
