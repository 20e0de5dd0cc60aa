#pragma once

#include <vector>

#include "cairn/tasks/task.h"

namespace cairn {

/// What a step adds up beside the gradients, in one flat tensor that is summed over the ranks: the
/// loss, its weight, its terms, and the record of the buffers' changes.
class StepTotals {
 public:
  /// The tensor can be cut into that many equal slices.
  StepTotals(int64_t terms, int64_t record_size, int64_t slices, at::Device device);

  const at::Tensor& flat() const { return flat_; }
  const at::Tensor& buffer_record() const { return buffer_record_; }

  /// Returns the numbers of the loss of a micro-batch of that size, as `add` takes them. It refuses
  /// a loss that has another number of terms.
  at::Tensor numbers_of(const Loss& loss, int64_t samples) const;
  /// Adds a micro-batch that has that share of the global batch's samples.
  void add(const at::Tensor& numbers, double share) const;
  /// Returns the sums of those numbers.
  const at::Tensor& loss_numbers() const { return loss_numbers_; }

  /// The places of those numbers. Each is an amount for one sample. The second is by how much the
  /// weight exceeds 1, which makes it exactly 0 for a mean.
  enum Place : uint8_t { kLoss, kExtraWeight, kFirstTerm };

 private:
  at::Tensor flat_;
  at::Tensor loss_numbers_;
  at::Tensor buffer_record_;
};

/// Returns the loss's value for one sample of a micro-batch of that size.
at::Tensor value_per_sample(const Loss& loss, int64_t samples);

}  // namespace cairn
